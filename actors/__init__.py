"""Roost: stateful AI agents in Python, on your own machines."""

import re
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from actors.agent.connection import Caller as Caller
    from actors.agent.connection import Connection as Connection
    from actors.agent.definition.decorators import on_event as on_event
    from actors.agent.definition.decorators import on_frame as on_frame
    from actors.agent.definition.decorators import on_route as on_route
    from actors.agent.definition.decorators import rpc as rpc
    from actors.agent.feature import Feature as Feature
    from actors.agent.jobs.api import FailedJob as FailedJob
    from actors.agent.jobs.api import Schedule as Schedule
    from actors.agent.jobs.timing import Retry as Retry
    from actors.agent.messaging.references import Reference as Reference
    from actors.app import App as App
    from actors.auth.github import GitHub as GitHub
    from actors.auth.oidc import OIDC as OIDC
    from actors.auth.provider import ApiKeys as ApiKeys
    from actors.auth.provider import Public as Public
    from actors.auth.tokens import JWT as JWT
    from actors.errors import UserError as UserError
    from actors.features.agent import Agent as Agent
    from actors.features.approvals import Decision as Decision
    from actors.features.approvals import PendingApproval as PendingApproval
    from actors.features.chat.agent import ChatAgent as ChatAgent
    from actors.features.chat.frameworks.choice import langchain_model as langchain_model
    from actors.features.chat.reply import Reply as Reply
    from actors.features.chat.sub_agents.feature import SubAgents as SubAgents
    from actors.features.code_mode.feature import CodeMode as CodeMode
    from actors.features.email.api import Mailer as Mailer
    from actors.features.email.message import Email as Email
    from actors.features.files.api import Files as Files
    from actors.features.files.client_files import ClientFiles as ClientFiles
    from actors.features.files.file import File as File
    from actors.features.knowledge.document import Document as Document
    from actors.features.knowledge.document import Passage as Passage
    from actors.features.knowledge.feature import Knowledge as Knowledge
    from actors.features.mcp_client.registry import McpServer as McpServer
    from actors.features.mcp_client.registry import McpTool as McpTool
    from actors.features.mcp_client.registry import OAuthClient as OAuthClient
    from actors.features.mcp_server.agent import McpAgent as McpAgent
    from actors.features.mcp_server.context import McpContext as McpContext
    from actors.features.mcp_server.decorators import hints as hints
    from actors.features.mcp_server.decorators import prompt as prompt
    from actors.features.mcp_server.decorators import resource as resource
    from actors.features.memory.feature import Memory as Memory
    from actors.features.memory.store import MemoryEntry as MemoryEntry
    from actors.features.python_tool.tool import python_tool as python_tool
    from actors.features.reading_tools.fetch import fetch_tool as fetch_tool
    from actors.features.reading_tools.files import file_tools as file_tools
    from actors.features.skills.feature import Skills as Skills
    from actors.features.threads.agent import Threads as Threads
    from actors.features.threads.thread_list import Thread as Thread
    from actors.features.threads.thread_list import ThreadMatch as ThreadMatch
    from actors.features.tools import Approval as Approval
    from actors.features.tools import Tool as Tool
    from actors.features.tools import ToolContext as ToolContext
    from actors.features.tools import instruction_source as instruction_source
    from actors.features.tools import tool as tool
    from actors.features.tools import tool_source as tool_source
    from actors.features.voice.feature import Voice as Voice
    from actors.features.webhooks.decorator import webhook as webhook
    from actors.features.workflows.errors import StepFailed as StepFailed
    from actors.features.workflows.info import RunInfo as RunInfo
    from actors.features.workflows.status import RunStatus as RunStatus
    from actors.features.workflows.step_call import StepContext as StepContext
    from actors.features.workflows.workflow import Workflow as Workflow
    from actors.security.access import Access as Access
    from actors.security.access import Anyone as Anyone
    from actors.security.access import Owner as Owner
    from actors.security.access import Role as Role
    from actors.security.access import SignedIn as SignedIn
    from actors.security.access import User as User
    from actors.security.access import allow as allow
    from actors.security.secrets import Secret as Secret
    from actors.settings import Settings as Settings
    from actors.web import built_in_page as built_in_page
else:
    # The imports above are the list of names, but each runs only at the name's first use, so that
    # `roost --help` and the client do not wait for the server's code.
    _imports = re.findall(r"from (actors\S+) import (\w+)", __spec__.loader.get_source(__name__))
    _MODULE_OF = {name: module for module, name in _imports}
    __all__ = list(_MODULE_OF)

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'actors' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_MODULE_OF[name]), name)
        return value

    def __dir__() -> list[str]:
        return __all__
