"""What a message does to the reply that is running when it arrives.

A message always goes through the queue, and has a reply of its own. To steer, the running reply
ends between two steps, and the message's reply goes on from those tool results. So the queue alone
says what has been answered, also after a crash.
"""

from msgspec.structs import replace

from actors.features.chat.store.request_queue import ChatRequest, RequestQueue

MODES = ("queue", "steer", "interrupt")
ALSO_ANSWERS = "alsoAnswers"
"""The key in a reply's metadata of the ids of the earlier messages that it took over."""

_MOST_TAKEN_OVER = 200


def follow_up(requests: RequestQueue) -> ChatRequest | None:
    """The next request, if it is a new message from the sender of the one being answered."""
    running, *waiting = requests.all()
    new = next((each for each in waiting if each.action != "add"), None)
    if new is None or new.prompt_id is None or new.rewinds or running.tools_only:
        return None
    return new if _same_sender(running, new) else None


def hand_over(requests: RequestQueue) -> bool:
    """Have a follow-up finish the running reply's work. False if there is none."""
    if (new := follow_up(requests)) is None:
        return False
    running = requests.all()[0]
    prompts = [*running.also_answers, *filter(None, [running.prompt_id])]
    requests.replace(new.id, replace(new, also_answers=prompts[-_MOST_TAKEN_OVER:]))
    return True


def _same_sender(running: ChatRequest, new: ChatRequest) -> bool:
    """Otherwise one user's request would go on with the rights of another."""
    if running.origin.email or new.origin.email:  # Each email gets an answer of its own.
        return False
    before, now = running.origin.user, new.origin.user
    if before and now:
        return before.id == now.id
    # With no users, a schedule's message still must not cut into a visitor's reply.
    return before is now and (new.from_client or not running.from_client)
