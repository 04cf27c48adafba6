import re
from pathlib import Path

import pytest

from actors.errors import SetupError
from actors.settings.loader import load_settings


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(text="", env=None, **flags):
        (tmp_path / "roost.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        for name, value in (env or {}).items():
            monkeypatch.setenv(name, value)
        return load_settings(tmp_path, **flags)

    return load


def test_flags_override_variables_which_override_the_file(load):
    text = "port = 1\nidle_timeout = 1\nplacement = 'shared'\n[limits]\nsql_seconds = 1"
    env = {"ROOST_PORT": "2", "ROOST_IDLE_TIMEOUT": "2", "ROOST_LIMITS__CALL_SECONDS": "2"}

    settings = load(text, env, port=3, data_dir=None)

    assert (settings.port, settings.idle_timeout, settings.placement) == (3, 2, "shared")
    assert (settings.limits.sql_seconds, settings.limits.call_seconds) == (1, 2)


def test_a_path_starts_from_where_it_was_written(load, tmp_path):
    assert load().data_dir == tmp_path / ".roost"
    assert load("data_dir = 'here'").data_dir == tmp_path / "here"
    assert load("data_dir = '~/there'").data_dir == Path.home() / "there"
    assert load(data_dir=Path("typed")).data_dir == Path.cwd() / "typed"


def test_a_file_from_windows_is_read(load):
    assert load("\ufeff# é\r\nport = 9 \r\n\r\n[limits]\r\nsql_seconds = 2").port == 9


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Port = 1", "`Port` is not a setting. Did you mean `port`?"),
        ("[limit]\nsql_seconds = 1", "Did you mean `limits`?"),
        ("[limits]\nsql-seconds = 1", "Did you mean `sql_seconds`?"),
        ("[models.a]\nengine = 'local'\nmodel = 'x'\ncontxt = 1", "Did you mean `context`?"),
        ("[models.a]\nengine = 'google'\nmodel = 'x'\napi_key = 'k'", "mean `api_key_env`?"),
        ("[models.a]\nengine = 'groq'\nmodel = 'x'\nprice.ouput = 1", "Did you mean `output`?"),
        ("[limits]\nsql_seconds = 1\nport = 1", "`limits.port` is not a setting. `port` goes at"),
        ("sql_seconds = 1", "`sql_seconds` goes under [limits]"),
        ("[models.a]\nengine = 'lokal'\nmodel = 'x'", "`models.a.engine` must be one of"),
        ("[models.a]\nengine = 'openai'", "`models.a.model` is missing"),
        ("limits = 3", "`limits`: must be a table"),
        ("port = 70000", "`port`: Input should be less than or equal to 65535"),
        ("port = true", "`port`: must be a number"),
        ("idle_timeout = nan", "`idle_timeout`: Input should be a finite number"),
        ("placement = shared", "not valid TOML: Invalid value (at line 1, column 13)"),
        ("port = 1".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_mistake_in_the_file_is_named(load, text, message):
    with pytest.raises(SetupError, match=f"roost.toml.*{re.escape(message)}"):
        load(text)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"ROOST_PLACMENT": "own"}, "Did you mean ROOST_PLACEMENT?"),
        ({"ROOST_PORT": "eighty"}, "ROOST_PORT: `port`: Input should be a valid integer"),
    ],
)
def test_a_mistake_in_a_variable_is_named(load, env, message):
    with pytest.raises(SetupError, match=re.escape(message)):
        load(env=env)


def test_the_variables_of_other_commands_are_left_alone(load):
    assert load(env={"ROOST_URL": "x", "ROOST_TOKEN": "x", "ROOST_PORT": ""}).port == 8787


def test_the_variables_that_kubernetes_sets_for_a_service_named_roost_are_left_alone(load):
    env = {
        "ROOST_PORT": "tcp://10.0.0.1:80",
        "ROOST_PORT_80_TCP": "tcp://10.0.0.1:80",
        "ROOST_PORT_80_TCP_PORT": "80",
        "ROOST_SERVICE_HOST": "10.0.0.1",
        "ROOST_SERVICE_PORT": "80",
    }

    assert load("port = 9000", env).port == 9000
