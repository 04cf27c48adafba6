"""`@webhook`, which opens a method to one service's signed requests."""

import inspect
from collections.abc import Callable
from typing import NamedTuple

from actors.agent.definition.agent_definition import AgentDefinition, Method
from actors.agent.definition.decorators import F, callable_as
from actors.agent.jobs.timing import Retry
from actors.errors import SetupError
from actors.features.webhooks.delivery import Delivery
from actors.features.webhooks.schemes import Scheme

# The sender has had its answer and will not try again, so these outlast a short outage.
_DEFAULT_RETRY = Retry(attempts=10)


class Webhook(NamedTuple):
    method: Method
    scheme: Scheme
    retry: Retry


def webhook(scheme: Scheme, *, retry: Retry = _DEFAULT_RETRY) -> Callable[[F], F]:
    """Run this method as a job, once for each event that is posted to `…/_webhooks/METHOD`.

    The signature takes the place of the class's access rule.
    """
    if not isinstance(scheme, Scheme):
        raise SetupError(
            "@webhook takes a scheme from actors.webhooks with its secret, as in "
            '@webhook(Slack(Secret("SLACK_SIGNING_SECRET"))).'
        )
    if not isinstance(retry, Retry):
        raise SetupError(f"@webhook(retry=) takes a Retry, not {retry!r}.")

    def mark(function: F) -> F:
        _annotate(function)
        vars(function)["_roost_webhook"] = scheme, retry
        return callable_as(function.__name__)(function)

    return mark


def _annotate(function: Callable[..., object]) -> None:
    """A job's argument is read back by its annotation."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    yields = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    problem = None
    if "_roost_webhook" in vars(function):
        problem = "has @webhook twice. Give each service its own method"
    elif yields:
        problem = "cannot yield: the sender has had its answer before a webhook runs"
    elif len(parameters) != 1 or parameters[0].kind > inspect.Parameter.POSITIONAL_OR_KEYWORD:
        problem = "must take one argument, as in (self, delivery: Delivery)"
    else:
        annotation = function.__annotations__.setdefault(parameters[0].name, Delivery)
        if annotation is not Delivery and str(annotation).rpartition(".")[2] != "Delivery":
            problem = "is given a Delivery from actors.webhooks. Its `data` has the JSON"
        function.__annotations__[parameters[0].name] = Delivery
    if problem:
        raise SetupError(f"{function.__qualname__} {problem}.")


def webhooks_of(definition: AgentDefinition) -> dict[str, Webhook]:
    return {
        name: Webhook(method, *options)
        for name, method in definition.methods.items()
        if (options := getattr(method.function, "_roost_webhook", None))
    }
