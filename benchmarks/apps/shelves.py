"""Agents that hold much data, which the client can work out for itself from their names."""

import random
import zlib

from pydantic import BaseModel

from actors import Agent, App, rpc

ROW_BYTES = 10_000


def row_of(name: str, number: int) -> bytes:
    return random.Random(f"{name} {number}").randbytes(ROW_BYTES)


class Rows(BaseModel):
    count: int = 0


class Shelf(Agent[Rows]):
    sql_migrations = ("CREATE TABLE rows (id INTEGER PRIMARY KEY, data BLOB)",)

    @rpc
    def fill(self, first: int, count: int) -> int:
        """Return a checksum of the new rows."""
        checksum = 0
        for number in range(first, first + count):
            self.sql("INSERT INTO rows VALUES (?, ?)", number, data := row_of(self.name, number))
            checksum = zlib.crc32(data, checksum)
        self.state.count += count
        return checksum

    @rpc
    def checksum(self, first: int, count: int) -> int:
        rows = self.sql("SELECT data FROM rows WHERE id >= ? ORDER BY id LIMIT ?", first, count)
        return zlib.crc32(b"".join(row["data"] for row in rows))


class DrowsyShelf(Shelf):
    idle_timeout = 1


app = App(name="benchmarks", agents=[Shelf, DrowsyShelf])
