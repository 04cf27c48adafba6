"""The secret keys that Roost keeps for an app whose operator sets none."""

import secrets
from pathlib import Path

from actors.errors import SetupError
from actors.provision.files import write_private

FILE_NAME = "secret.key"


def new_key() -> str:
    return secrets.token_hex(32)


def read_keys(data_dir: Path) -> list[str]:
    """Return the keys, with the current one first."""
    try:
        return (data_dir / FILE_NAME).read_text(encoding="utf-8-sig").split()
    except FileNotFoundError:
        return []
    except (OSError, ValueError) as error:
        raise SetupError(f"Cannot read {data_dir / FILE_NAME}: {error}") from None


def add_key(data_dir: Path) -> list[str]:
    """Make a new current key, and return all keys once they are on disk."""
    keys = [new_key(), *read_keys(data_dir)]
    write_keys(data_dir, keys)
    return keys


def write_keys(data_dir: Path, keys: list[str]) -> None:
    write_private(data_dir / FILE_NAME, "\n".join(keys) + "\n")
