"""A chat that reads the documents which it is given."""

import os

from actors import App, ChatAgent, Knowledge, rpc


class Reader(ChatAgent):
    features = (Knowledge(),)

    @rpc
    def pid(self) -> int:
        return os.getpid()

    @rpc
    async def find(self, query: str) -> list[int | None]:
        return [passage.page for passage in await Knowledge.of(self).search(query)]

    @rpc
    def passages(self) -> list[int]:
        """How many there are, and how many of them differ."""
        query = "SELECT count(*), count(DISTINCT text) FROM roost_document_texts"
        return list(self.sql(query)[0].values())

    @rpc
    def is_erased(self) -> bool:
        return not self.sql("SELECT 1 FROM roost_document_texts LIMIT 1")


app = App([Reader])
