"""Takes a chat's requests from the queue to their end.

Invariant: everything that is decided here is stored, and commits with its turn. Only the stream of
the running request is in memory, and after a crash it starts again from the last stored step. While
any request is stored, a job is stored too, and that job wakes the agent after a crash.
"""

import asyncio
from collections.abc import Callable, Collection
from typing import Any

from msgspec.structs import replace

from actors.agent.connection import Connection
from actors.agent.data.room import require_room
from actors.agent.dispatch.crash_guard import CrashLoop
from actors.agent.feature import instance_of
from actors.agent.jobs.api import FEATURE_PREFIX, Jobs
from actors.agent.messaging import on_destroy
from actors.agent.messaging.outbox import Outbox
from actors.agent.turns.turn import Turn
from actors.errors import InvalidInput, NotFound
from actors.features.chat import by_email, crashes, overlap
from actors.features.chat.attachments import drop_uploads
from actors.features.chat.clients import wire
from actors.features.chat.clients.stream import ReplyStream
from actors.features.chat.clients.sync import ClientSync, Outcome
from actors.features.chat.events import ChatEvents
from actors.features.chat.settings import ChatSettings
from actors.features.chat.store.context_window import ContextWindow
from actors.features.chat.store.history import History
from actors.features.chat.store.pending_calls import PendingCalls, call_in, end_call, open_calls
from actors.features.chat.store.reply_steps import ReplySteps
from actors.features.chat.store.request_queue import ChatRequest, Origin, RequestQueue, new_id
from actors.features.chat.store.versions import Versions
from actors.features.chat.suspended_calls import SuspendedCalls, answers_awaited
from actors.protocol.messages import Arguments, Failure
from actors.protocol.retries import RETRIED_BY, is_unfinished, reply_to_retry
from actors.protocol.ui_messages import UIMessage, is_tool

MESSAGES_PART = "messages"
HIDDEN_PART = "hidden-messages"
SUB_AGENT_PREFIX = "helper:"
"""Starts the keys of the destroy hooks that destroy this chat's private sub-agents."""
STOP_PREFIX = "asked:"
"""Starts the keys of the hooks that stop a sub-agent's reply. They sort, and so run, first."""
INTERRUPTED = "The call was interrupted, so its outcome is unknown. It may have taken effect."
_NO_RESULT = "The reply ended before this call had a result."
_MOVED_ON = "The user sent a new message instead of answering."
_LEFT_PART_WAY = f"{_MOVED_ON} What the call did before it asked is not undone."
_JOB = f"{FEATURE_PREFIX}chat"
_STATUS = {"completed": "completed", "aborted": "stopped", "error": "failed"}


class Conversation:
    def __init__(self, agent: ChatSettings[Any], job: Callable[[], object]) -> None:
        """`job` is the method that writes the replies."""
        self._job = job
        self.agent = agent
        self.instance = instance = instance_of(agent)
        self.requests = RequestQueue(instance.records("replies"))
        self.events = events = ChatEvents(agent, self.requests)
        listener = events if events.is_wanted else None
        self.history = History(instance.records(MESSAGES_PART), listener)
        self.versions = Versions(
            self.history, instance.records(HIDDEN_PART), instance.records("versions"), listener
        )
        self.pending = PendingCalls(agent, instance.records("waits"))
        self.steps = ReplySteps(instance)
        self.context = ContextWindow(agent, self.history, instance.records("context"))
        self.clients = ClientSync(agent, self.history, self.requests, self.stream)
        self.suspended = SuspendedCalls(self)
        self.on_chunk: Callable[[], None] | None = None
        """It is called, on the loop, whenever a reply's stream gets a chunk."""
        self.on_writing: Callable[[ReplyStream], None] | None = None
        """It is called, in a turn, with each stream that a task is about to write."""
        self.request_ended = asyncio.Event()
        """It is set, and then replaced by a new event, each time that a request ends."""
        self._streams: dict[str, ReplyStream] = {}

    @property
    def turn(self) -> Turn:
        return self.instance.turns.require("The chat")

    @property
    def running(self) -> ReplyStream | None:
        """The stream that a task is writing, if there is one. This needs no turn."""
        return next((each for each in list(self._streams.values()) if each.task), None)

    def stream(self) -> ReplyStream | None:
        """The stream of the running request, if there is one."""
        request = self.requests.first()
        if request and request.id not in self._streams:
            base = self.history.find(request.reply_id)
            self._streams[request.id] = ReplyStream(self.instance, request, base)
            self._streams[request.id].on_chunk = self.on_chunk
        return self._streams[request.id] if request else None

    def has_message(self, id: str) -> bool:
        """Whether any version of the chat has it."""
        return self.history.position_of(id) is not None or self.versions.is_hidden(id)

    def shown_versions(self) -> dict[str, list[str]]:
        running = self.requests.first()
        return self.versions.of_shown(running.reply_id if running and running.rewinds else None)

    def switch_version(self, id: str) -> None:
        if self.history.position_of(id) is not None:
            return
        position, path = self.versions.path_through(id)
        if self.requests.first():
            raise InvalidInput("A reply is being written. Stop it, or switch once it has ended.")
        self._hide_from(position)
        self.versions.show(path)
        self.clients.show()
        self._send_versions()

    def delete_version(self, id: str) -> None:
        if self.history.position_of(id) is not None:
            raise InvalidInput("That version is the one being shown. Switch to another first.")
        self.versions.delete(id)
        for watcher in self.suspended.watchers:
            watcher.messages_deleted()
        self._send_versions()

    def update(self, message: UIMessage) -> None:
        self.history.put(message)
        self.clients.update(message)

    def submit(
        self, request: ChatRequest, prompt: UIMessage | None = None, *, may_interrupt: bool = True
    ) -> None:
        if prompt:
            require_room(self.turn)
        if self.requests.first():
            self.requests.add(request, prompt)
            if may_interrupt and self.agent.overlap == "interrupt":
                self._interrupt_for(request)
        elif request.action == "add" and prompt:
            self.history.put(prompt)
            self.clients.show_at_commit()
        else:
            self.requests.add(request, prompt)
            self._start_next()
        self._ensure_job()

    def retry(self, reply_id: str, request: ChatRequest) -> bool:
        """Start a new reply that goes on from an unfinished one. False if that was done already.

        The old reply stays, and so do the messages after it. Clients can stream only into their
        last message, which the old reply may no longer be.
        """
        if (old := self.history.find(reply_id)) is None:
            raise NotFound(f"This chat has no message {reply_id!r:.100}.")
        if is_unfinished(old) and RETRIED_BY in old["metadata"]:
            return False
        if self.requests.first():
            raise InvalidInput("Another reply is being written. Try again once it has ended.")
        if reply_to_retry(self.history.newest_first()) != old:
            raise InvalidInput("Only the newest reply that did not finish can be tried again.")
        prompts = (each["id"] for each in self.history.newest_first() if each["role"] == "user")
        old["metadata"][RETRIED_BY] = request.reply_id
        self.history.put(old)
        self.steps.hand_over(reply_id, request.reply_id)
        if not isinstance(follows := old["metadata"].get("follows"), str):
            follows = None  # An app may have put a value of its own under that key.
        prompt_id = None if follows else next(prompts, None)
        self.submit(replace(request, prompt_id=prompt_id, follows=follows))
        return True

    def answer(self, call_id: str, answer: dict[str, Any], resume: bool) -> None:
        """Give a pending call its answer. With `resume`, continue its reply if that is possible."""
        pending = replace(self.pending.all()[call_id], answer=answer)
        resume |= pending.origin.email is not None  # The sender has no client that would ask.
        if pending.outer:
            self.suspended.take_answer(call_id, pending, answer)
            return
        self.pending.put(call_id, pending)
        reply_id, replies = pending.reply_id, [each.reply_id for each in self.requests.all()]
        if reply_id not in replies[:1]:  # A running reply takes its answers when it ends.
            message = self.history.with_call(call_id)
            self.pending.apply_answers(message)
            self.update(message)
            resume &= self._can_resume(message)
        if resume and reply_id not in replies[1:]:
            self.submit(ChatRequest("resume", pending.origin, reply_id=reply_id))

    def decide(
        self, call_id: str, approved: bool, by: str | None, reason: str, resume: bool
    ) -> None:
        pending = self.pending.all().get(call_id)
        if pending is None or pending.answer or not pending.for_approval:
            raise NotFound(f"No tool call {call_id} is waiting for approval.")
        call = call_in(self.history.with_call(call_id), call_id)
        approval = {**call["approval"], "approved": approved, "at": self.agent.now().isoformat()}
        approval |= {name: value for name, value in (("by", by), ("reason", reason)) if value}
        state = "approval-responded" if approved else "output-denied"
        self.answer(call_id, {"state": state, "approval": approval}, resume or approved)

    def cancel(self, id: str) -> None:
        """Stop a reply, or keep a queued one from starting. The user's message stays."""
        for place, request in enumerate(self.requests.all()):
            if not request.has_id(id) or request.action == "add":
                continue
            if place == 0:
                self.finish("aborted")
            elif request.prompt_id:
                if request.rewinds:
                    self.requests.take_prompt(request)
                self.requests.replace(request.id, replace(request, action="add", rewinds=False))
                by_email.give_up(self.instance, [request])
                self.clients.end(request, "skipped")

    def cancel_continuation(self, reply_id: str | None) -> None:
        """Stop a reply from going on after its tool calls. By default it is the latest such one."""
        requests = self.requests.all()
        resuming = [each.reply_id for each in requests if each.action == "resume"]
        if (reply_id := reply_id or (resuming[-1] if resuming else None)) is None:
            return
        dropped = [each for each in requests[1:] if reply_id in (each.reply_id, each.follows)]
        for request in dropped:
            self.requests.replace(request.id, None)
            self.clients.end(request, "skipped")
        if requests and reply_id in (requests[0].reply_id, requests[0].follows):
            self.finish("aborted")
            return
        by_email.give_up(self.instance, dropped)
        if reply_id in resuming and (message := self.history.find(reply_id)):
            self.update(self._end_message(message, "aborted"))

    def stop_waiting_reply(self, prompt_id: str) -> None:
        """Stop the reply to this message, if it is waiting for approvals or clients' results."""
        self.stop_if_waiting(self.history.after(prompt_id))

    def stop_if_waiting(self, message: UIMessage | None) -> None:
        queued = [each.reply_id for each in self.requests.all()]
        if message and self.pending.of(message["id"]) and message["id"] not in queued:
            self.update(self._stop_waiting(message))

    def clear(self, by: Connection | None = None) -> None:
        stream, requests = self.stream(), self.requests.all()
        waiting = [each for each in self.pending.all().values() if not each.outer]
        by_email.give_up(self.instance, [*waiting, *(r for r in requests if r.action != "add")])
        for call_id in self.pending.all():
            self.pending.remove(call_id)
        self.history.clear()
        self.versions.clear()
        drop_uploads(self.instance, self.requests.new_prompts())
        self.requests.clear()
        self.context.forget()
        self._forget_steps()
        for watcher in self.suspended.watchers:
            watcher.messages_deleted()
        outbox = self.instance.get(Outbox)
        for hook in on_destroy.arranged(self.instance, self.turn, SUB_AGENT_PREFIX).values():
            outbox.add(self.turn, hook.target, "clear_messages", Arguments([], {}))
        if stream:
            self._end_stream(stream)
            self._stop_sub_agents()
            self.clients.end(requests[0], "aborted", None, stream.continues)
        for request in requests[1:]:
            if request.action != "add":
                self.clients.end(request, "skipped")
        # During a reply, tell the client that cleared as well: it may have got more chunks since.
        self.agent.broadcast(wire.frame("chat_clear"), [by] if by and not stream else ())
        if by:
            self.clients.show(by)

    def finish(self, outcome: Outcome, failure: Failure | None = None) -> None:
        """End the running request, and store as much of its reply as has been written."""
        request, stream = self.requests.first(), self.stream()
        assert request and stream
        self._end_stream(stream)
        self._stop_sub_agents()
        stream.replay_to_all_offered()
        message = self._end_message(stream.builder.message, outcome, request.started_calls)
        error = None
        if failure:
            error = failure.message or "The reply failed."
            message["metadata"] |= {"error": error, "errorCode": failure.code}
        if request.follows:  # A retry needs it, even if the reply ended before it asked the model.
            message["metadata"]["follows"] = request.follows
        if request.also_answers:
            message["metadata"][overlap.ALSO_ANSWERS] = request.also_answers
        # An `on_chat` that adds nothing has chosen to stay silent.
        is_kept = stream.has_message or outcome != "completed"
        if is_kept:
            self.history.put(message)
        elif request.rewinds and (earlier := self.versions.newest_at_end()):
            self.versions.show(self.versions.path_through(earlier)[1])
        follower = None
        if request.tools_only and outcome == "completed" and not open_calls(message):
            follower = ChatRequest("answer", request.origin, follows=request.reply_id)
        self.requests.replace(request.id, follower)
        if is_kept and not follower:
            by_email.report(self.instance, request, message)
        self._forget_steps(None if outcome == "completed" else request.reply_id)
        self.clients.show_stored()
        self.clients.end(request, outcome, error, stream.continues)
        if request.rewinds and not is_kept:
            self._send_versions()
        if is_kept:
            if is_unfinished(message):  # At the final frame, clients drop a reply that is empty.
                self.clients.show_stored()
            # Before the final frame, clients keep their streamed copy and ignore the server's.
            self.clients.update(message)
        self._start_next()

    def recover(self) -> None:
        """When the agent starts, continue the reply that a crash or a move left unfinished."""
        old = self.requests.first()
        if self.instance.crashed_before > 0 and self.instance.connections.by_socket:
            self.clients.resend_final_frames()
            if old is None:
                self.clients.show()
        if old is None:
            return
        self.agent.cancel_schedule(_JOB)  # Crashes are counted here, so reset the job's own count.
        calls = open_calls(self.history.find(old.reply_id) or {"parts": []})
        in_tool = len(calls) > len(self.pending.of(old.reply_id))
        if request := crashes.after_interruption(self.instance, old, in_tool):
            self.restart(request)
        else:
            self.finish("error", self.instance.report(CrashLoop(old.crashes + 1), "chat"))
        self._ensure_job()

    def restart(self, old: ChatRequest) -> None:
        """Drop what the running reply has not stored, and have it continue under a new id."""
        if stream := self._streams.get(old.id):
            self._end_stream(stream)
        request = replace(old, id=new_id(), former_ids=[*old.former_ids, old.id])
        self.requests.replace(old.id, request)
        if message := self.history.find(old.reply_id):
            _close_text(message)
            self.history.put(message)
        self.clients.recovering(request)
        self.clients.show()

    def schedule_job(self) -> None:
        self.agent.schedule(self._job, after=0, id=_JOB)

    def _ensure_job(self) -> None:
        if self.requests.first() and _JOB not in self.instance.get(Jobs).table.jobs:
            self.schedule_job()

    def _interrupt_for(self, request: ChatRequest) -> None:
        if (new := overlap.follow_up(self.requests)) and new.id == request.id:
            self.finish("aborted")

    def _start_next(self) -> None:
        changed = False
        while request := self.requests.first():
            changed |= request.action == "add" or request.rewinds
            if self._start(request):
                self.clients.show()
                return
            self.requests.replace(request.id, None)
        if changed:
            self.clients.show()

    def _start(self, request: ChatRequest) -> bool:
        """Make the request's changes to the history, and return whether a reply must be written."""
        if request.action == "resume":
            message = self.history.find(request.reply_id)
            if message is None or not self._can_resume(message):
                self.clients.end(request, "skipped")
                return False
            tools_only = not self.history.is_last(request.reply_id)
            self.requests.replace(request.id, replace(request, tools_only=tools_only))
            return True
        prompt = self.requests.take_prompt(request)
        if request.rewinds:
            if (position := self.history.position_of(request.prompt_id or "")) is None:
                self.clients.end(request, "skipped")
                return False
            self._rewind(position, prompt)
        if prompt:
            if request.from_client and request.action == "answer":
                self._end_calls_waiting_for(request.origin)
            self.history.put(prompt)
        if request.rewinds:
            self._send_versions()
        return request.action == "answer"

    def _can_resume(self, message: UIMessage) -> bool:
        if message.get("metadata", {}).get("status") != "waiting":
            return False
        waiting = self.pending.of(message["id"])
        return not waiting or any(call["toolCallId"] not in waiting for call in open_calls(message))

    def _rewind(self, position: int, prompt: UIMessage | None) -> None:
        """Make way for an edit of the message at this position, or else for a new reply to it."""
        is_edit = prompt is not None and prompt["parts"] != self.history[position]["parts"]
        self._hide_from(end := position if is_edit else position + 1, for_edit=is_edit)
        self.versions.keep_newest(end, self.agent.max_versions - 1)
        for watcher in self.suspended.watchers:
            watcher.messages_deleted()

    def _hide_from(self, position: int, *, for_edit: bool = False) -> None:
        for reply_id in {
            pending.reply_id for pending in self.pending.all().values() if not pending.outer
        }:
            at = self.history.position_of(reply_id)
            if at is not None and at >= position:
                self.history.put(self._stop_waiting(self.history[at]))
        for watcher in self.suspended.watchers:
            watcher.hiding_messages(position)
        self.versions.hide_from(position, for_edit=for_edit)
        self.context.rewind(position)

    def _send_versions(self) -> None:
        if self.instance.connections.by_socket:
            self.agent.broadcast(wire.versions(self.shown_versions()))

    def _end_calls_waiting_for(self, origin: Origin) -> None:
        """End the calls that wait for a user who wrote again. Calls for other users still wait."""
        calls = self.pending.all()
        for call_id, pending in calls.items():
            awaited = answers_awaited(calls, call_id)
            if not pending.outer and any(each.is_only_for(origin.user) for each in awaited):
                message = self.history.with_call(call_id)
                self.suspended.end_inner_calls(message, call_id, _MOVED_ON)
                reason = _LEFT_PART_WAY if pending.is_suspended else _MOVED_ON
                end_call(call_in(message, call_id), reason)
                self.pending.remove(call_id)
                if not open_calls(message):
                    message["metadata"]["status"] = "completed"
                    self.events.reply_ended(message)
                    by_email.give_up(self.instance, [pending])
                self.history.put(message)

    def _stop_waiting(self, message: UIMessage) -> UIMessage:
        by_email.give_up(self.instance, self.pending.of(message["id"]).values())
        return self._end_message(message, "aborted")

    def _end_message(
        self, message: UIMessage, outcome: Outcome, started_calls: Collection[str] = ()
    ) -> UIMessage:
        """Set the reply's status, and end the calls that will not get a result."""
        # Checked first: a reply whose answers came while it streamed is resumed like any other.
        is_waiting = outcome == "completed" and bool(self.pending.of(message["id"]))
        self.pending.apply_answers(message)
        _close_text(message)
        if not is_waiting:
            for call_id in self.pending.of(message["id"]):
                self.pending.remove(call_id)
        for call in open_calls(message):
            # End a started call even if the reply waits, or resuming would run it a second time.
            if call["toolCallId"] in started_calls:
                end_call(call, INTERRUPTED)
            elif not is_waiting:
                end_call(call, _NO_RESULT)
            else:
                continue
            self.suspended.end_inner_calls(message, call["toolCallId"], _NO_RESULT)
        for watcher in self.suspended.watchers if outcome == "aborted" else ():
            watcher.reply_stopped(message)
        status = {"status": "waiting" if is_waiting else _STATUS[outcome]}
        message["metadata"] = message.get("metadata", {}) | status
        if not is_waiting:
            self.events.reply_ended(message)
        return message

    def _end_stream(self, stream: ReplyStream) -> None:
        def end() -> None:
            stream.end()
            self._streams.pop(stream.id, None)
            self.request_ended.set()
            self.request_ended = asyncio.Event()

        self.turn.when_committed(end)

    def _forget_steps(self, unfinished: str | None = None) -> None:
        if self.steps.are_stored:
            running = {each.reply_id for each in self.pending.all().values()}
            running |= {each.reply_id for each in self.requests.all()}
            self.steps.forget(running, unfinished, self.has_message)

    def _stop_sub_agents(self) -> None:
        on_destroy.send_all(self.instance, self.turn, STOP_PREFIX)


def _close_text(message: UIMessage) -> None:
    for part in message["parts"]:
        if part.get("state") == "streaming" and not is_tool(part):
            part["state"] = "done"
