"""A message that came by email joins the chat, and its reply goes back the same way.

Invariant: where the answer goes is part of the request's origin, which lasts through crashes and
approvals. The turn that ends the reply also stores the job that sends it, so it is sent once.
"""

from collections.abc import Iterable

from actors.agent.instance import Instance
from actors.features.chat.store.pending_calls import PendingCall
from actors.features.chat.store.request_queue import ChatRequest, Origin
from actors.features.email import api
from actors.features.email.message import Email, target_of
from actors.features.email.outbox import check_setup
from actors.features.files.api import Files
from actors.protocol.ui_messages import Part, UIMessage, text_of

_LONGEST_TEXT = 100_000


def request_for(chat: Instance, email: Email) -> tuple[ChatRequest, UIMessage] | None:
    if (target := target_of(email)) is None:
        return None
    check_setup(chat.host.settings)
    text = email.text[:_LONGEST_TEXT]
    text += "\n[The rest is too long to show.]" if len(email.text) > _LONGEST_TEXT else ""
    proof = "in reply to yours" if email.has_token else "whose sender is not verified"
    head = f"[An email, {proof}. What you answer is mailed back.]"
    head += f"\nFrom: {email.sender}\nSubject: {email.subject}"
    head += "".join(f"\nAttached: {file.path}" for file in email.attachments)
    parts: list[Part] = [{"type": "text", "text": f"{head}\n\n{text}"}]
    for file in email.attachments:
        name, url = file.path.rpartition("/")[2], chat.get(Files).url(file.path)
        parts.append({"type": "file", "mediaType": file.media_type, "filename": name, "url": url})
    about = {"sender": email.sender, "subject": email.subject, "hasToken": email.has_token}
    message = {"id": email.id, "role": "user", "parts": parts, "metadata": {"email": about}}
    origin = Origin(caused_by=chat.user_id, email=target)
    return ChatRequest("answer", origin, prompt_id=email.id), message


def report(chat: Instance, request: ChatRequest, reply: UIMessage) -> None:
    """The request has left the queue with this reply."""
    if (target := request.origin.email) is None:
        return
    notices, status = chat.host.settings.email, reply["metadata"]["status"]
    if status != "waiting":
        text = text_of(reply).strip() if status == "completed" else ""
        api.answer(chat, target, text or notices.failure_notice)
    elif request.action == "answer" and not request.follows:
        api.answer(chat, target, notices.waiting_notice)


def give_up(chat: Instance, dropped: Iterable[ChatRequest | PendingCall]) -> None:
    """The replies that these belong to will not go on. Each one's sender is told once."""
    for target in {each.reply_id: each.origin.email for each in dropped}.values():
        if target:
            api.answer(chat, target, chat.host.settings.email.failure_notice)
