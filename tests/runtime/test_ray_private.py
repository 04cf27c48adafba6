"""The private parts of Ray whose move would be silent. Any other stops `roost dev` from starting.

`tests/provision/launcher/test_workers.py` checks what the hooks achieve.
"""

import importlib
import inspect
import re

import pytest
import ray
from ray._private import services
from ray._private.function_manager import FunctionActorManager
from ray._private.node import Node
from ray._private.serialization import SerializationContext
from ray._private.worker import Worker

from actors.provision.launcher import warm
from actors.runtime import ray_private


def uses(function, name):
    return re.search(rf"\b{name}\b", inspect.getsource(function))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_replica_opens_its_port_through_the_name_that_is_wrapped():
    replica = importlib.import_module("ray.serve._private.replica")

    assert len(inspect.signature(replica.add_port_to_grpc_server).parameters) == 2
    assert "add_port_to_grpc_server(" in inspect.getsource(replica)


def test_the_head_starts_its_processes_through_the_names_that_are_wrapped():
    assert uses(Node.start_head_processes, "self.start_api_server")
    for name in ("start_ray_process", "--python_worker_command", "--dashboard_agent_command"):
        assert name in inspect.getsource(services.start_raylet)


def test_a_worker_loads_its_actor_and_idles_through_the_names_that_are_wrapped():
    assert callable(FunctionActorManager.load_actor_class)
    assert uses(Worker.main_loop, "run_task_loop")
    assert ray._raylet.sys is importlib.import_module("sys")


def test_the_work_that_a_start_is_spared_is_done_through_the_names_that_are_wrapped():
    controller = importlib.import_module("ray.serve._private.controller")

    assert uses(controller.ServeController.run_control_loop, "CONTROL_LOOP_INTERVAL_S")
    assert uses(controller.ServeController.run_control_loop, "self.run_control_loop_step")
    assert uses(SerializationContext.__init__, "serialization_addons.apply")
    assert uses(FunctionActorManager, "self.compute_collision_identifier")


def test_the_patterns_that_are_compiled_ahead_are_the_ones_ray_uses():
    assert "_group_[0-9A-Za-z]+$" in inspect.getsource(ray.runtime_context.RuntimeContext)
    ray_private.compile_worker_patterns()


def test_each_module_that_is_imported_ahead_exists():
    for name in (*ray_private.WORKER_MODULES, *warm.ROOST_MODULES):
        assert importlib.util.find_spec(name), name
