"""Settings in, Ray Serve application out. One machine runs one, and a cluster one for each node."""

import traceback
from contextlib import suppress
from dataclasses import dataclass

from ray import serve

from actors.errors import SetupError
from actors.ingress.node_member import LINGER_SECONDS, NodeMember
from actors.ingress.server import Ingress
from actors.observability.log_setup import flush_log, set_up_logging
from actors.observability.logger import logger
from actors.observability.masking import mask
from actors.runtime import ray_private
from actors.runtime.node_environment import NODE_LABEL
from actors.settings import Settings
from inference.errors import ModelError
from inference.serving import deploy

DEPLOYMENT = "ingress"
_STOP_SECONDS = 20


@dataclass(frozen=True)
class NodeTarget:
    """The ingresses that one node of a cluster is to have."""

    node: str
    generation: str
    """When this changes, Serve starts new replicas, and only then stops the old ones."""
    replicas: int
    attempt: int = 0
    """When this changes, Serve tries again to start replicas that it had given up on."""


class IngressReplica:
    """Opens the app's port itself, since Serve's proxy would cost a Ray call for each message."""

    async def __init__(  # type: ignore[misc]
        self, settings: Settings, app_name: str, generation: str | None = None
    ) -> None:
        ray_private.keep_replica_on_loopback()
        # Its Ray calls are health checks, which can wait.
        ray_private.poll_slowly_when_idle(after=2, seconds=0.2)
        set_up_logging()
        try:
            self._ingress = ingress = await Ingress.start(settings, app_name)
            await ingress.until_listening()
        except Exception:
            logger.exception("The ingress could not start")  # Serve reports only that it failed.
            with suppress(OSError):
                log = ray_private.logs_folder() / "ingress-start.log"
                log.write_text(mask(traceback.format_exc()), "utf-8")
            raise
        self._service = NodeMember(ingress, generation) if generation else ingress

    async def reconfigure(self, attempt: int) -> None:
        """A replica that has started has no use for another attempt."""

    async def check_health(self) -> None:
        self._service.check()

    async def close_gateway(self) -> None:
        await self._ingress.close_gateway()

    async def __del__(self) -> None:
        if hasattr(self, "_service"):
            await self._service.stop()
        flush_log()


def start(log_level: str) -> dict[str, object]:
    """Start Serve, unless it is running. Return the logging settings for its applications."""
    logging = {"log_level": log_level, "enable_access_log": False}
    serve.start(proxy_location="Disabled", logging_config=logging)
    return logging


def deploy_models(settings: Settings, *, fixed_size: bool) -> None:
    """Start the models that have deployments of their own. Call it before the ingress is run.

    `fixed_size` says that the cluster cannot add nodes. Raises `SetupError` for a wrong setting.
    """
    try:
        deploy.deploy_models(
            settings, fixed_size=fixed_size, on_replica_start=ray_private.keep_replica_on_loopback
        )
    except ModelError as error:
        raise SetupError(str(error)) from None


def build_application(
    settings: Settings, app_name: str, target: NodeTarget | None = None
) -> serve.Application:
    """The app's code is not in here: each replica loads the build that Redis names."""
    deployment = serve.deployment(
        IngressReplica,
        name=DEPLOYMENT,
        ray_actor_options={"num_cpus": 0},
        max_surge_percent=100,
        # On one machine the controller's own pace makes this once a second too.
        health_check_period_s=1 if target else 0.5,
        graceful_shutdown_wait_loop_s=0.1,
        graceful_shutdown_timeout_s=_STOP_SECONDS,
    )
    if target:
        deployment = ray_private.with_version(deployment, target.generation).options(
            num_replicas=target.replicas,
            user_config=target.attempt,
            ray_actor_options={"num_cpus": 0, "label_selector": {NODE_LABEL: target.node}},
            graceful_shutdown_timeout_s=LINGER_SECONDS + _STOP_SECONDS,
        )
    generation = target.generation if target else None
    application: serve.Application = deployment.bind(settings, app_name, generation)
    return application
