"""The driver's dealings with Serve. Each runs as a Ray task, in a worker that then exits.

A worker is forked with Serve already imported. For the driver to import it would add a second to
the start, and 70 MB for as long as the app runs.
"""

import os
import pickle
from collections.abc import Callable
from typing import TypeVar

import ray

from actors.runtime import ray_private

T = TypeVar("T")

_APPLICATION = "roost"


def run_in_worker(task: Callable[..., T], *arguments: object) -> T:
    remote = ray.remote(num_cpus=0, max_calls=1, max_retries=0)(_run_quietly)
    try:
        result: T = ray.get(remote.remote(task, *arguments))
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    return result


def _run_quietly(task: Callable[..., T], *arguments: object) -> T:
    """What a worker prints goes to the terminal, where Serve's messages do not belong."""
    with (ray_private.logs_folder() / "serve-tasks.log").open("a") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    return task(*arguments)


def deploy(pickled: bytes) -> None:
    """Takes the settings and the app's name, which the driver passes on unopened."""
    from ray import serve

    import serve_app

    settings, app_name = pickle.loads(pickled)
    quiet = serve_app.start("CRITICAL")
    serve_app.deploy_models(settings, fixed_size=True)
    application = serve_app.build_application(settings, app_name)
    serve.run(application, name=_APPLICATION, route_prefix=None, logging_config=quiet)


def close_gateway() -> None:
    from ray import serve

    serve.get_app_handle(_APPLICATION).close_gateway.remote().result()
