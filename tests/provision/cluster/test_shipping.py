"""What a deploy ships, and the files that describe clusters."""

import contextlib
import io
import ipaddress
import json
import re
import runpy
import tomllib
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from ray.autoscaler._private.autoscaler import StandardAutoscaler
from ray.autoscaler._private.providers import _get_node_provider_cls
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.autoscaler.tags import TAG_RAY_USER_NODE_TYPE

from actors.errors import SetupError
from actors.ingress.admin.metrics import MEANINGS
from actors.runtime.builds import bundles
from actors.runtime.node_environment import FOLDER_VARIABLE
from inference.gateway import metrics as gateway_metrics
from tests.support.command import roost
from tests.support.paths import REPO


def write(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)


def test_a_bundle_has_the_app_and_nothing_private(tmp_path):
    shipped = ["app.py", "public/.well-known/a", "public/é b.html", "roost.toml"]
    private = [".env", ".git/config", "data/secret.key", "data/redis/a", "env/pyvenv.cfg", "env/a"]
    write(tmp_path, *shipped, *private, "tls.pem", "cluster.yaml", "roost.live.toml")

    bundle = bundles.pack(tmp_path, {"roost.toml": tmp_path / "roost.live.toml"})

    archive = zipfile.ZipFile(io.BytesIO(bundle))
    assert archive.namelist() == shipped
    assert archive.read("roost.toml") == b"roost.live.toml"


def test_a_folder_that_is_too_large_is_refused_with_its_largest_file(tmp_path):
    with (tmp_path / "weights.bin").open("w") as file:
        file.truncate(bundles.MAX_BYTES + 1)

    with pytest.raises(SetupError, match=r"largest file is weights\.bin"):
        bundles.pack(tmp_path)


def test_a_link_that_loops_is_refused(tmp_path):
    (tmp_path / "again").symlink_to(tmp_path)

    with pytest.raises(SetupError, match="again links to a folder that holds it"):
        bundles.pack(tmp_path)


def test_a_bundle_that_was_cut_short_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path / "node"))
    write(tmp_path, "app/app.py")

    with pytest.raises(SetupError, match="did not arrive whole"):
        bundles.unpack(bundles.pack(tmp_path / "app")[:-30])
    assert list((tmp_path / "node/releases").iterdir()) == []


async def test_an_unknown_environment_is_named(tmp_path):
    write(tmp_path, "app.py", "cluster.yaml")

    status, _, error = await roost("deploy", str(tmp_path), "--env", "stagign")

    assert status == 1 and "cluster.stagign.yaml" in error


@pytest.mark.parametrize("name", ["cluster.yaml", "deploy/cluster-ssh.yaml"])
def test_a_cluster_file_fits_the_schema_of_ray_up(name):
    config = prepare_config(yaml.safe_load((REPO / name).read_text()))

    validate_config(config)
    assert config["head_start_ray_commands"] == ["roost node start --head"]
    assert "ray-wheels" not in json.dumps(config)


def test_every_kind_of_worker_installs_roost_before_its_own_packages():
    config = prepare_config(yaml.safe_load((REPO / "cluster.yaml").read_text()))
    common = config["setup_commands"]

    for node_type in config["available_node_types"]:
        provider = SimpleNamespace(node_tags=lambda node: {TAG_RAY_USER_NODE_TYPE: node})
        autoscaler = SimpleNamespace(
            provider=provider, config=config, available_node_types=config["available_node_types"]
        )
        commands = StandardAutoscaler._get_node_type_specific_fields(
            autoscaler, node_type, "worker_setup_commands"
        )

        assert commands[: len(common)] == common
        assert ("[vllm," in commands[-1]) == (node_type == "gpu")


@pytest.mark.parametrize(
    ("kind", "standbys", "is_ended"),
    [("head", 0, False), ("head", 1, False), ("head", 2, True), ("worker", 0, True)],
)
def test_ray_up_ends_no_head_that_may_have_the_only_copy(kind, standbys, is_ended):
    config = yaml.safe_load((REPO / "cluster.yaml").read_text())
    ended = []
    ready = {"ray-node-type": "worker", "ray-node-status": "up-to-date"}
    machines = [ready | {TAG_RAY_USER_NODE_TYPE: "standby"}] * standbys
    machines += [ready | {TAG_RAY_USER_NODE_TYPE: "cpu"}] * 2

    class Offline(_get_node_provider_cls(config["provider"])):
        def __init__(self):
            self.cache_stopped_nodes = False

        def node_tags(self, _):
            return {"ray-node-type": kind}

        def non_terminated_nodes(self, wanted):
            return [each for each in machines if wanted.items() <= each.items()]

        def _get_cached_node(self, node):
            return SimpleNamespace(terminate=lambda: ended.append(node))

    with contextlib.suppress(SetupError):
        Offline().terminate_node("i-1")

    assert ended == ["i-1"] * is_ended
    assert config["available_node_types"]["standby"]["min_workers"] == 2


def test_the_aws_file_opens_plain_http_to_private_addresses_alone():
    group = yaml.safe_load((REPO / "cluster.yaml").read_text())["provider"]["security_group"]

    ranges = [each["CidrIp"] for rule in group["IpPermissions"] for each in rule["IpRanges"]]

    assert ranges and all(ipaddress.ip_network(each).network_address.is_private for each in ranges)
    assert "0.0.0.0/0" not in ranges


@pytest.mark.parametrize("name", ["deploy/grafana.json", "deploy/alerts.yml"])
def test_dashboards_and_alerts_use_only_metrics_that_exist(name):
    known = {f"roost_{each}" for each in MEANINGS}
    known |= {gateway_metrics.PREFIX + each for each in gateway_metrics.COUNTERS}
    known |= {f"{gateway_metrics.PREFIX}{each}_bucket" for each in gateway_metrics.HISTOGRAMS}

    used = set(re.findall(r"\broost_\w+", (REPO / name).read_text()))

    assert used and used <= known


def test_the_image_is_built_from_all_that_the_wheel_packs():
    lines = (REPO / "deploy/Dockerfile.dockerignore").read_text().splitlines()
    wheel = tomllib.loads((REPO / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    wheel = wheel["targets"]["wheel"]
    hook = wheel["hooks"]["custom"]["path"]

    packed = [hook, *wheel["only-include"], *runpy.run_path(str(REPO / hook))["_RESOURCES"]]

    assert {f"!{Path(each).parts[0]}" for each in packed} <= set(lines)
