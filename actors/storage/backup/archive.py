"""The format of an exported agent: a zip with a JSON document, a plain SQLite file and files."""

import msgspec

FORMAT = 1
DOCUMENT = "agent.json"
DATABASE = "database.sqlite"
FILES = "files/"
"""It has a folder for each content that a file's record names, and in that the file."""
USER_DOCUMENT = "user.json"


class ArchivedValue(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """A stored value. It is written unchanged if it is JSON, and otherwise in base 64."""

    json: msgspec.Raw = msgspec.Raw()
    base64: bytes | None = None


class Document(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    agent: str = ""
    exported_at: str = ""
    has_database: bool = False
    state_version: int | None = None
    """If this is missing, the class's `state_version` is assumed."""
    state: msgspec.Raw = msgspec.Raw(b"null")
    kv: dict[str, msgspec.Raw] = {}
    records: dict[str, dict[str, ArchivedValue]] = {}
    """Jobs, unsent messages and the records of features such as chat, by part and field."""
