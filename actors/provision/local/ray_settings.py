"""Ray's settings. They keep it private and quiet, quick to start actors, and cheap when idle."""

import os
from pathlib import Path

from actors.runtime.node_environment import node_memory

_MB = 1_000_000
_ACTOR_BYTES = 40 * _MB
_ACTORS_SHARE_OF_MEMORY = 0.6

PRIVACY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "off",
    # Despite its name, this applies on Linux too. It keeps Ray on loopback, and stops Ray from
    # finding its own address by connecting a socket to 8.8.8.8.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
    # Under `uv run`, Ray would copy the working folder and start every worker with uv, unforked.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}

_LOGS = {
    "RAY_ROTATION_MAX_BYTES": str(2 * _MB),
    "RAY_ROTATION_BACKUP_COUNT": "1",
    "RAY_LOGGER_LEVEL": "error",
}

# Serve's replicas would prepare metrics, which nothing collects, ten times a second.
_QUIET = {"RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "60000"}

# Workers write no log files, because those would pile up as actors come and go.
_WORKER_LOGS = {"RAY_LOG_TO_STDERR": "1", "RAY_BACKEND_LOG_LEVEL": "fatal"}

SYSTEM_CONFIG: dict[str, object] = {
    "health_check_initial_delay_ms": 1000,
    "health_check_period_ms": 1000,
    "health_check_timeout_ms": 2000,
    "health_check_failure_threshold": 3,
    # Roost's launcher does these jobs instead.
    "enable_worker_prestart": False,
    "prestart_worker_first_driver": False,
    "process_group_cleanup_enabled": False,
    "worker_niceness": 0,
    # Nothing reads what these produce, and each costs a timer or a stored record for every actor.
    "enable_metrics_collection": False,
    "event_stats": False,
    "enable_timeline": False,
    "task_events_report_interval_ms": 0,
    "event_log_reporter_enabled": False,
    "raylet_death_check_interval_milliseconds": 5000,
    "core_worker_internal_heartbeat_ms": 5000,
    "report_worker_backlog_interval_ms": 5000,
    "worker_num_grpc_internal_threads": 1,
    "maximum_gcs_destroyed_actor_cached_count": 200,
    "maximum_gcs_dead_worker_cached_count": 200,
}

ONE_MACHINE_CONFIG = SYSTEM_CONFIG | {
    # Ray gives up on a node that is slow to answer. With only one node, a short stall would then
    # stop the whole app. The check is not needed, because the driver notices if the raylet dies.
    "health_check_period_ms": 60_000,
    "health_check_failure_threshold": 1_000_000,
    # These look after Ray's objects and its own timing, up to ten times a second each.
    "raylet_check_gc_period_milliseconds": 5000,
    "object_manager_timer_freq_ms": 1000,
    "kill_idle_workers_interval_ms": 2000,
    "local_fs_monitor_interval_ms": 5000,
    "io_context_event_loop_lag_collection_interval_ms": -1,
    "gcs_pull_resource_loads_period_milliseconds": 10_000,  # Only an autoscaler reads the loads.
}


def worker_environment(token_file: Path) -> dict[str, str]:
    """Return this process's environment, with Roost's `RAY_*` variables in place of the user's.

    The user's may point to another cluster. Ray's tuning variables, in lower case, are kept.
    """
    kept = {k: v for k, v in os.environ.items() if not (k.startswith("RAY_") and k.isupper())}
    ours = PRIVACY | _LOGS | _QUIET | _WORKER_LOGS
    return kept | ours | {"RAY_AUTH_TOKEN_PATH": str(token_file)}


def head_overrides(home: Path) -> dict[str, str]:
    """Return the variables that differ between Ray's own processes and its workers."""
    return {"HOME": str(home), "RAY_LOG_TO_STDERR": "0", "RAY_BACKEND_LOG_LEVEL": "error"}


def actors_that_fit() -> int:
    return max(1, int(node_memory() * _ACTORS_SHARE_OF_MEMORY / _ACTOR_BYTES))
