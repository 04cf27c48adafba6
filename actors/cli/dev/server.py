"""Runs the app for `roost dev`, and reloads it when its code changes."""

import contextlib
import ipaddress
import time
from collections.abc import Mapping
from pathlib import Path

from actors.cli.dev.watcher import CodeWatcher, fingerprint
from actors.cli.foreground import run_until_stopped
from actors.errors import RoostError
from actors.observability.terminal import say
from actors.provision.build import find_entry
from actors.provision.local.stack import Stack
from actors.settings import DevSettings, Settings, env_file
from actors.settings.loader import FILE_NAME, load_settings

_POLL_SECONDS = 0.1


def run(app: Path, reload: bool, who: Mapping[str, object], **flags: object) -> None:
    """Serve until a signal stops it. `who` holds the fields that `DevSettings` adds."""
    entry = find_entry(app)
    env_file.load_env_file(entry.parent)
    settings = _on_loopback(load_settings(entry.parent, **flags))
    settings = DevSettings.of(settings, tls_cert=None, tls_key=None, public_url=None, **who)
    run_until_stopped(entry, settings, lambda stack: _watch(stack, reload))


def _on_loopback(settings: Settings) -> Settings:
    """Everyone who reaches `roost dev` may do anything, so it never listens on the network."""
    email = settings.email
    email = email.model_copy(update={"host": email.host and _loopback_for(email.host)})
    return settings.model_copy(update={"host": _loopback_for(settings.host), "email": email})


def _loopback_for(host: str) -> str:
    with contextlib.suppress(ValueError):
        if ipaddress.ip_address(host).is_loopback:
            return host
    if host != "localhost":
        say(f"roost dev listens on loopback only, so it does not use the host {host}.")
    return "127.0.0.1"


def _watch(stack: Stack, reload: bool) -> None:
    code = CodeWatcher(stack.build)
    files = [Path(stack.build.root, name) for name in (FILE_NAME, env_file.FILE_NAME)]
    seen = {file: fingerprint([file]) for file in files if not file.is_dir()}
    while True:
        time.sleep(_POLL_SECONDS)
        stack.check()
        if reload and code.changed():
            _reload(stack, code)
        for file, before in seen.items():
            seen[file] = fingerprint([file])
            if seen[file] != before:
                say(f"{file.name} changed. Restart roost dev to use it.")


def _reload(stack: Stack, code: CodeWatcher) -> None:
    started = time.monotonic()
    try:
        stack.reload()
    except RoostError as error:
        stack.check()
        say(f"error: {error}\nThe last working code is still being served.")
    else:
        code.follow(stack.build)
        say(f"Reloaded in {time.monotonic() - started:.1f} s.")
