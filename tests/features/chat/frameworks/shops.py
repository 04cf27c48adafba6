"""One shop, written for each framework."""

import asyncio
import operator
from functools import cache
from typing import Annotated

import agents
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import RetryPolicy, interrupt

from actors import App, ChatAgent, langchain_model
from actors.testing import Call

EFFECTS = []
RESULTS = []


def charge(euros: int) -> str:
    """Charge the customer's card."""
    EFFECTS.append("charge")
    return f"Charged {euros}."


async def ship(seconds: float = 0) -> str:
    """Send the parcel."""
    EFFECTS.append("ship")
    await asyncio.sleep(seconds)
    return "Shipped."


def refund(order: int = 0) -> str:
    """Pay the money back."""
    EFFECTS.append(f"refund {order}" if order else "refund")
    return "Refunded."


@tool("refund")
def refund_after_asking(order: int = 0, twice: bool = False) -> str:
    """Pay the money back."""
    if twice and not interrupt("Sure?"):
        return "Not sure."
    return refund(order) if interrupt("Refund?") else "The refund was denied."


class Shop(ChatAgent):
    async def on_chat(self, reply):
        RESULTS.append(await reply.generate(self.agent_to_run()))


class Prebuilt(Shop):
    @staticmethod
    @cache
    def agent_to_run():
        asking = HumanInTheLoopMiddleware({"refund": True})
        return create_agent(langchain_model(), [charge, ship, refund], middleware=[asking])


class ByHand(Shop):
    """Its model is called from a thread."""

    @staticmethod
    @cache
    def agent_to_run():
        tools = [tool(charge), tool(ship), refund_after_asking]
        model = langchain_model().bind_tools(tools)
        graph = StateGraph(MessagesState)
        graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
        graph.add_node("tools", ToolNode(tools))
        graph.add_edge(START, "model").add_edge("tools", "model")
        return graph.add_conditional_edges("model", tools_condition).compile()


async def track() -> str:
    """Its first try fails."""
    EFFECTS.append("track")
    if EFFECTS.count("track") == 1:
        raise ConnectionError
    return "Found."


class Retrying(Shop):
    def agent_to_run(self):
        tools, model = ToolNode([charge, ship, track]), langchain_model()
        graph = StateGraph(MessagesState)
        graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
        graph.add_node(
            "tools", tools, retry_policy=RetryPolicy(initial_interval=0.05, jitter=False)
        )
        graph.add_edge(START, "model").add_edge("tools", "model")
        return graph.add_conditional_edges("model", tools_condition).compile()


clerk = agents.Agent(
    "Clerk",
    tools=[
        agents.function_tool(charge),
        agents.function_tool(ship),
        agents.function_tool(refund, needs_approval=True),
    ],
)


class Sdk(Shop):
    @staticmethod
    @cache
    def agent_to_run():
        return clerk


@agents.function_tool
def sign_in(context: agents.RunContextWrapper[dict]) -> str:
    EFFECTS.append("sign_in")
    context.context["customer"] = "ada"
    return "Welcome."


class Reception(ChatAgent):
    async def on_chat(self, reply):
        desk = agents.Agent("Desk", tools=[sign_in, clerk.as_tool("ask", "Ask")], handoffs=[clerk])
        RESULTS.append(await reply.generate(desk, deps={}))


class Visits(MessagesState):
    visits: Annotated[int, operator.add]


def one_node(node):
    return StateGraph(Visits).add_node("node", node).add_edge(START, "node").compile()


class Counting(Shop):
    @staticmethod
    @cache
    def agent_to_run():
        def count(state):
            seen = f"{state['visits']} visits, {len(state['messages'])} messages."
            return {"visits": 1, "messages": [AIMessage(seen)]}

        return one_node(count)


class Asking(Shop):
    @staticmethod
    @cache
    def agent_to_run():
        def ask(state):
            answers = [interrupt("One?"), interrupt("Two?"), interrupt("Age?", response_schema=int)]
            return {"messages": [AIMessage(str(answers))]}

        return one_node(ask)


class Nested(Shop):
    """One graph is a node of another, which a `def` node of a third may invoke."""

    def agent_to_run(self):
        inner = one_node(ByHand.agent_to_run())
        return inner if self.name == "default" else one_node(lambda state: inner.invoke(state))


class OwnToolNode(Shop):
    @staticmethod
    @cache
    def agent_to_run():
        async def buy(state):
            await tool(charge).ainvoke({"euros": 5})
            return {"messages": [AIMessage(await tool(ship).ainvoke({"seconds": 60}))]}

        return one_node(buy)


def by_results(request):
    """A model that gives the same answer however often it is asked."""
    match sum(message["role"] == "tool" for message in request.messages):
        case 0:
            return ["Let me see.", Call("charge", {"euros": 5}), Call("ship")]
        case 2:
            return [Call("refund")]
    return "All is done."


app = App([Retrying, Prebuilt, ByHand, Sdk, Reception, Counting, Asking, Nested, OwnToolNode])
