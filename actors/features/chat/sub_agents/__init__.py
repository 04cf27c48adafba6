"""Sub-agents: chats that are children of the chat or workflow which asks them.

The owner sends an assignment, and the child sends back reports. Sends commit with their turns and
apply once and in order, so a crash of either side loses and repeats nothing.

    tool.py          `as_tool()`
    feature.py       the owner's side, with `runs.py` for what it stores and sends to clients
    assignments.py   the child's side, with `transcript.py` for what it reports of its reply
    standing.py      asking an agent that is not a child
"""
