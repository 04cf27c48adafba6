"""What the next head needs from this one: the secret key, and the files of Ray's autoscaler.

They pass through Redis, encrypted with the cluster's token, which Redis does not hold.
"""

from pathlib import Path
from typing import Any

import msgspec
import redis

from actors.errors import StoredDataError
from actors.provision.cluster.election import key, set_key
from actors.provision.files import write_private
from actors.security.keyring import Keyring

LAUNCH_CONFIG = "ray_bootstrap_config.yaml"
HEAD_TAGS = "ray_bootstrap_head_tags.json"

_FILES = (LAUNCH_CONFIG, "ray_bootstrap_key.pem", HEAD_TAGS)
_PURPOSE = "handover"


class Handover(msgspec.Struct, frozen=True):
    secret_keys: list[str]
    files: dict[str, str]
    """By name, in the home folder."""

    def write_files(self) -> None:
        for name, text in self.files.items():
            if name in _FILES:
                write_private(Path.home() / name, text)


def launch_files() -> dict[str, str]:
    paths = (Path.home() / name for name in _FILES)
    return {path.name: path.read_text() for path in paths if path.is_file()}


def read(client: redis.Redis, token: str) -> Handover | None:
    """Return None if there is none, or if it was made under another token."""
    stored: Any = client.get(key("handover"))
    if not stored:
        return None
    record, sealed = msgspec.msgpack.decode(stored, type=tuple[bytes, bytes])
    try:
        return msgspec.json.decode(Keyring([token], record).unseal(sealed, _PURPOSE), type=Handover)
    except StoredDataError:
        return None


def write(client: redis.Redis, token: str, handover: Handover) -> None:
    record = Keyring([token], b"").renewed_record()
    sealed = Keyring([token], record).seal(msgspec.json.encode(handover), _PURPOSE)
    set_key(client, "handover", msgspec.msgpack.encode((record, sealed)))
