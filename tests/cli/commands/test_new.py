"""What `roost new` makes and refuses. test_projects.py runs what it makes."""

import json
import re
import runpy
import stat
import tomllib
from importlib.metadata import Distribution
from importlib.resources import files
from pathlib import Path
from typing import get_args

import jsonschema
import pytest
import yaml
from typer.testing import CliRunner

import actors.web
from actors import App, built_in_page, cli
from actors.cli.commands.new import Template
from actors.cli.scaffold import create, name_for, project_files, requirement_for
from actors.errors import SetupError
from actors.testing import Sandbox
from tests.support.paths import REPO

EXAMPLES = REPO / "examples"


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        ("My App_2", "my-app-2"),
        ("Café", "cafe"),
        ('"; x\n', "x"),
        ("猫", "app"),
        ("a" * 62 + " b", "a" * 62),
    ],
)
def test_any_folder_gives_a_name_that_an_app_may_have(folder, name):
    assert App(name=name_for(Path(folder))).name == name


def test_it_replaces_nothing(tmp_path):
    (tmp_path / "app.py").write_text("mine")

    for target, complaint in ((tmp_path, "is not empty"), (tmp_path / "app.py", "Not a directory")):
        with pytest.raises(SetupError, match=complaint):
            create(target, "starter")

    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_each_project_has_keys_of_its_own_that_git_ignores(tmp_path):
    (tmp_path / "a/.git").mkdir(parents=True)
    for name in "ab":
        create(tmp_path / name, "starter")

    first, second = (tmp_path / name / ".env" for name in "ab")
    assert re.fullmatch(r"ALICE_KEY=\S{40,}\n", first.read_text())
    assert first.read_text() != second.read_text()
    assert stat.S_IMODE(first.stat().st_mode) == 0o600
    assert ".env*" in (tmp_path / "a/.gitignore").read_text().split()


@pytest.mark.parametrize("template", get_args(Template))
def test_the_app_is_the_projects_own(template):
    app = project_files("shop", template)["app.py"].decode()

    assert 'name="shop"' in app and 'static="public"' in app and "auth=" in app
    assert not re.search("built_in_page|examples/", app)


@pytest.mark.parametrize(
    ("origin", "wanted"),
    [
        (None, "roost-agents>=0.1.0"),
        ({"url": "file:///a%20b/r.whl", "archive_info": {}}, "roost-agents @ file:///a%20b/r.whl"),
        (
            {"url": "https://example.com/roost", "vcs_info": {"vcs": "git", "commit_id": "c0ffee"}},
            "roost-agents @ git+https://example.com/roost@c0ffee",
        ),
    ],
)
def test_a_project_gets_roost_from_where_its_maker_came(origin, wanted, tmp_path):
    (tmp_path / "METADATA").write_text("Name: roost-agents\nVersion: 0.1.0\n")
    if origin:
        (tmp_path / "direct_url.json").write_text(json.dumps(origin))

    assert requirement_for(Distribution.at(tmp_path)) == wanted


def test_a_project_made_in_a_clone_depends_on_the_clone():
    made = tomllib.loads(project_files("shop", "starter")["pyproject.toml"].decode())

    assert made["project"]["dependencies"] == [f"roost-agents @ {EXAMPLES.parent.as_uri()}"]


@pytest.mark.parametrize(("depth", "command"), [("1", "uv run roost"), (None, "roost")])
def test_it_says_how_to_run_the_project_in_the_users_own_shell(depth, command, tmp_path):
    variables = {"UV_RUN_RECURSION_DEPTH": depth}

    said = CliRunner().invoke(cli.app, ["new", str(tmp_path)], env=variables).output

    assert said.splitlines()[-1] == f"  {command} dev {tmp_path}"


def test_the_cluster_file_fits_rays_schema():
    schema = json.loads((files("ray") / "autoscaler/ray-schema.json").read_text())
    jsonschema.validate(yaml.safe_load(project_files("123", "starter")["cluster.yaml"]), schema)


def test_each_machine_has_an_encrypted_disk_and_a_role_that_the_stack_makes():
    made = project_files("shop", "starter")
    cluster, stack = (yaml.safe_load(made[name]) for name in ("cluster.yaml", "aws-stack.yaml"))
    profiles = {
        each["Properties"]["InstanceProfileName"]["Fn::Sub"].replace("${Cluster}", "shop")
        for each in stack["Resources"].values()
        if each["Type"] == "AWS::IAM::InstanceProfile"
    }

    machines = [each["node_config"] for each in cluster["available_node_types"].values()]

    assert {each["IamInstanceProfile"]["Name"] for each in machines} == profiles
    assert all(each["BlockDeviceMappings"][0]["Ebs"]["Encrypted"] for each in machines)


async def test_the_guide_for_coding_assistants_runs(tmp_path):
    guide = project_files("shop", "starter")["AGENTS.md"].decode()
    (file := tmp_path / "guide.py").write_text(
        "\n".join(re.findall("```python(.*?)```", guide, re.S))
    )
    names = runpy.run_path(file)

    async with Sandbox(names["app"]) as roost:
        await names["test_a_note_comes_due_despite_a_crash"](roost)


def test_the_starter_is_under_60_lines():
    assert len((EXAMPLES / "starter/app.py").read_text().splitlines()) < 60


async def test_a_page_is_served_built_or_not(web_modules, monkeypatch, tmp_path):
    async def front_page():
        async with Sandbox(App(static=built_in_page("starter"))) as roost:
            return (await roost.http.get("/")).text

    assert "default-src &#39;self&#39;" in await front_page()
    (tmp_path / "unbuilt").symlink_to(Path(actors.web.__file__).with_name("unbuilt"))
    monkeypatch.setattr(actors.web, "_HERE", tmp_path)
    assert "has not been built" in await front_page()
