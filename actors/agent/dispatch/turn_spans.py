"""The span of a turn that serves a request or runs a job. Call these only if tracing is on."""

from actors.agent.instance import Instance
from actors.agent.jobs.api import FEATURE_PREFIX
from actors.agent.jobs.table import Job
from actors.observability import tracing
from actors.protocol import messages


def for_request(instance: Instance, body: messages.Body) -> tracing.Span:
    kind = instance.definition.kind
    if isinstance(body, messages.Call):
        return _enter(instance, "call", body.method, body.trace, {})
    verb = {messages.Open: "connect", messages.Close: "close", messages.Frame: "message"}
    name = f"{verb.get(type(body), 'request')} {kind}"
    return tracing.enter_turn(name, instance.id, {}, None, always=False)


def for_job(instance: Instance, job: Job) -> tracing.Span | None:
    """A feature's own job has none, because it serves many requests."""
    if job.id.startswith(FEATURE_PREFIX):
        return None
    about: tracing.Attributes = {"roost.job": job.id, "roost.attempt": job.failures + 1}
    return _enter(instance, "send" if job.origin == "send" else "job", job.method, job.trace, about)


def _enter(
    instance: Instance, verb: str, method: str, parent: str | None, about: tracing.Attributes
) -> tracing.Span:
    name = f"{verb} {instance.definition.kind}.{method}"
    # Features report to private methods, and would crowd a trace if all of that showed.
    always = parent is not None and not method.startswith("_")
    return tracing.enter_turn(name, instance.id, about, parent, always=always)
