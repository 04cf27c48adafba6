"""An upload or a deletion that reaches the ingress, which then asks the agent to commit it."""

import msgspec

from actors.agent.definition.agent_definition import AgentDefinition
from actors.agent.instance import Instance
from actors.errors import UserError
from actors.features.files.client_files import ClientFiles, client_files_in
from actors.features.files.directory import Directory
from actors.features.files.records import Catalog, FileRecord, no_such_file


class Change(msgspec.Struct):
    path: str
    by_operator: bool
    """If so, the options of `ClientFiles` do not apply."""
    if_match: str | None
    if_none_match: str | None
    life: str | None = None
    """The agent's life when the request began, if it existed."""
    record: FileRecord | None = None
    """None for a deletion."""
    age: float = 0
    """The seconds since the upload began. A time would be by another machine's clock."""

    def check(self, definition: AgentDefinition, catalog: Catalog, size: int | None) -> bool:
        """Raise if the change would be refused now. Say whether there is a file at its path."""
        old = catalog.find(self.path)
        if old is None and size is None:
            raise no_such_file(self.path)
        require_match(self.if_match, old)
        if old and has_tag(self.if_none_match, old):
            raise UserError(f"{self.path!r} exists, which If-None-Match rules out.", status=412)
        if not self.by_operator and (rules := client_files_of(definition)):
            rules.require_room(totals := catalog.totals(), totals.replacing(old, size))
        return old is not None

    async def apply(self, instance: Instance) -> float | None:
        """Return when the file that was put was modified."""
        if self.life not in (None, instance.life):
            raise UserError("The agent was destroyed or replaced meanwhile.", status=409)
        directory, record = instance.get(Directory), self.record
        self.check(instance.definition, directory.catalog, record.size if record else None)
        if record is None:
            await directory.delete(self.path)
            return None
        file = await directory.put(self.path, record, instance.host.clock.now() - self.age)
        return file.modified.timestamp()


def client_files_of(definition: AgentDefinition) -> ClientFiles | None:
    return client_files_in(definition.features)


def etag_of(record: FileRecord) -> str:
    return f'"{record.sha256}"'


def has_tag(header: str | None, record: FileRecord) -> bool:
    """A proxy that compresses marks the tag as weak, but it still stands for the same bytes."""
    tags = {tag.strip().removeprefix("W/") for tag in (header or "").split(",")}
    return not tags.isdisjoint(("*", etag_of(record)))


def require_match(if_match: str | None, record: FileRecord | None) -> None:
    if if_match is not None and not (record and has_tag(if_match, record)):
        raise UserError("The file is not the one that If-Match names.", status=412)
