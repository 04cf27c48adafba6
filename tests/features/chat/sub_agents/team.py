"""A lead with sub-agents, a model that plays them all, and what a page would show of them."""

import json

from actors import App, Approval, ChatAgent, Owner, Role, SubAgents, User, UserError, tool
from actors.protocol.ui_messages import fold
from actors.testing import Call
from tests.features.chat.shop.app import EFFECTS

ADA, BOSS = User("ada", ["staff"]), User("boss", ["manager"])
WEEK = 7 * 86400


class Clerk(ChatAgent):
    @tool(approval=Approval(by=Role("manager")))
    def refund(self) -> str:
        EFFECTS.append("refund")
        return "Refunded."


class Researcher(ChatAgent):
    tools = (Clerk.as_tool(),)

    @tool(idempotent=True)
    def search(self) -> str:
        return f"A page for {self.caller.user.id}."

    @tool(approval=True)
    def buy(self, amount: int) -> str:
        EFFECTS.append(amount)
        return "Bought."

    @tool(client=True)
    def locate(self) -> str: ...

    def leave(self):
        self.destroy()


class Lead(ChatAgent):
    access = Owner()
    tools = (
        Researcher.as_tool(),
        Researcher.as_tool("ask_again", fresh=False),
        Researcher.as_tool("ask_later", background=True),
    )

    def team(self):
        return [child.name for child in self.children.list()]

    def leave(self):
        self.destroy()


class Broken(ChatAgent):
    def on_start(self):
        raise UserError("It cannot start.")


class Picky(ChatAgent):
    def on_message_stored(self, message):
        raise UserError("It takes no messages.")


class Boss(ChatAgent):
    features = (SubAgents(max_running=2, max_depth=2, timeout=60),)

    def tools(self):
        return [
            Boss.as_tool(),
            Broken.as_tool(),
            Picky.as_tool(),
            Researcher.as_tool(approval=True),
        ]


app = App([Lead, Boss], children=[Broken, Picky])


def ask(request, tool="ask_researcher"):
    return Call(tool, {"request": request})


def play(roost, script):
    """`script` has the steps of each message's answer. After them, tools' results are echoed."""

    def answer(request):
        messages = request.messages
        at = max(n for n, each in enumerate(messages) if each["role"] == "user")
        steps = script.get(messages[at]["content"], [])
        step = sum(each["role"] == "assistant" for each in messages[at:])
        results = [each["content"] for each in messages[at:] if each["role"] == "tool"]
        return steps[step] if step < len(steps) else " ".join(results) or "Noted."

    roost.model.otherwise = answer


class Page(list):
    """Reads the frames by the rules of `useAgentToolEvents`, which tests/npm runs itself."""

    @property
    def runs(self):
        runs, seen = {}, set()
        for frame in (each for each in self if each["type"] == "agent-tool-event"):
            event = frame["event"]
            if event["kind"] == "started":
                runs.setdefault(event["runId"], event | {"chunks": [], "status": "running"})
            elif event["kind"] != "chunk":
                runs[event["runId"]]["status"] = event["kind"]
            elif (key := (event["runId"], frame["sequence"])) not in seen:
                seen.add(key)
                runs[event["runId"]]["chunks"].append(json.loads(event["body"]))
        return sorted(runs.values(), key=lambda run: run["order"])

    @property
    def statuses(self):
        return [run["status"] for run in self.runs]

    @property
    def transcripts(self):
        """For each run, its texts and the results of its calls."""
        parts = [fold(run["chunks"])["parts"] for run in self.runs]
        shown = [[p.get("text", p.get("output", p.get("state"))) for p in each] for each in parts]
        return [[part for part in each if part is not None] for each in shown]
