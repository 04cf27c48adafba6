"""Whether a turn makes its agent's data larger. This is asked only while Redis is full."""

from actors.storage.changes import HEAD, STATE, Changes, size_of
from actors.storage.write_buffer import WriteBuffer

_LEEWAY_BYTES = 4096
"""What a turn that empties a whole part may write beside that, such as a record of doing so."""


def adds_data(changes: Changes, buffer: WriteBuffer) -> bool:
    """In the head only the state counts. The rest, such as a reader's socket, is bookkeeping."""
    growth = -_LEEWAY_BYTES if changes.cleared & buffer.parts else 0
    for part, writes in changes.parts.items():
        fields = [field for field in writes if part != HEAD or field == STATE]
        # Only the turn's own changes are left out, so this is what the fields held before it.
        for field, old in zip(fields, buffer.read(part, fields, None), strict=True):
            growth += size_of(field, writes[field]) - size_of(field, old)
    return growth > 0
