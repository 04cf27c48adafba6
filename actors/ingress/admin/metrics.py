"""The server's metrics, in Prometheus's text format."""

import os
import time
from types import SimpleNamespace

import psutil
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from actors.ingress.admin import health, node_ingresses
from actors.ingress.admin.storage_health import backlog_of
from actors.runtime.peer import LocalPeer
from actors.runtime.placement.leases import OWN_HOSTS

MEANINGS = {
    "ingress_sockets": "Open sockets.",
    "ingress_requests_waiting": "Requests to agents that have no answer yet.",
    "ingress_requests_total": "Requests to agents that have ended.",
    "ingress_failures_total": "Requests to agents that ended with a status of 500 or more.",
    "ingress_cpu_seconds_total": "Processor time. An ingress can use at most one core.",
    "ingress_memory_bytes": "Resident memory.",
    "ingress_build": "The number of the build that is served.",
    "own_agents": "Agents that are awake in processes of their own.",
    "oldest_due_seconds": "How long the oldest unfinished job, send or step has been due.",
    "stuck_turn_agents": "Agents with a turn that is stuck.",
    "stuck_send_agents": "Agents with sends that a receiver does not take.",
    "cannot_start_agents": "Agents whose jobs wait because they cannot start.",
    "damaged_agents": "Agents with an object that was found missing or damaged in the last hour.",
    "overdue_agents": "Agents with work that was due over a minute ago and still waits.",
    "troubled_agent": "Names up to ten of the agents with each of those troubles.",
    "object_store_behind_seconds": "The object store has every change that is older than this.",
    "object_store_backlog_agents": "Agents with changes that the object store does not have yet.",
    "redis_memory_used_bytes": "The memory that the fullest Redis server uses.",
    "redis_memory_limit_bytes": "Its maxmemory, or else its machine's memory. 0 if unknown.",
    "node_memory_used_bytes": "The memory in use on this machine, or in this container.",
    "node_memory_limit_bytes": "All of that memory.",
    "node_disk_used_bytes": "The space in use on the disk that holds this node's data folder.",
    "node_disk_limit_bytes": "That, and the free space.",
}


def own_figures(peer: LocalPeer) -> node_ingresses.Figures:
    router = peer.router
    return {
        "sockets": sum(len(route.sessions) for route in router.routes.values()),
        "requests_waiting": sum(len(route.pending) for route in router.routes.values()),
        "requests_total": router.settled,
        "failures_total": router.failed,
        "cpu_seconds_total": time.process_time(),
        "memory_bytes": psutil.Process().memory_info().rss,
        "build": peer.build,
    }


async def server_metrics(peer: LocalPeer) -> str:
    """Report `roost_ingress_*` and `roost_node_*` for this node, and the rest for the app."""
    metrics = {}
    for name, meaning in MEANINGS.items():
        family = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        labels = ["pid"] if name.startswith("ingress_") else []
        labels = ["trouble", "agent"] if name == "troubled_agent" else labels
        metrics[name] = family(f"roost_{name}", meaning, labels=labels)
    store, now = peer.store, time.time()
    due = await store.due(now)
    own_agents = await store.connection.call("ZCARD", store.keys.of_app(OWN_HOSTS))
    metrics["own_agents"].add_metric([], own_agents)
    metrics["oldest_due_seconds"].add_metric([], now - min((at for _, at in due), default=now))
    for trouble, (count, agents) in (await health.troubled_agents(store, due)).items():
        metrics[f"{trouble.replace('-', '_')}_agents"].add_metric([], count)
        for agent in agents:
            metrics["troubled_agent"].add_metric([trouble, agent], 1)
    if store.objects:
        backlog = await backlog_of(store)
        metrics["object_store_behind_seconds"].add_metric([], backlog.seconds)
        metrics["object_store_backlog_agents"].add_metric([], backlog.agents)
    for name, usage in {
        "redis_memory": await health.redis_memory(store),
        "node_memory": health.machine_memory(),
        "node_disk": health.disk_space(health.data_folder(peer.settings)),
    }.items():
        metrics[f"{name}_used_bytes"].add_metric([], usage.used)
        metrics[f"{name}_limit_bytes"].add_metric([], usage.limit)
    others = {pid: record.figures for pid, record in node_ingresses.others().items()}
    for pid, figures in ({os.getpid(): own_figures(peer)} | others).items():
        for name, value in figures.items():
            metrics[f"ingress_{name}"].add_metric([str(pid)], value)
    return generate_latest(SimpleNamespace(collect=metrics.values)).decode()
