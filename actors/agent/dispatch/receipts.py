"""What an agent remembers of requests, so that one which is sent again applies once.

A receipt commits with the turn that it is for. A request that changes nothing leaves none, since
running it again does no harm.
"""

import msgspec

from actors.agent.instance import Instance
from actors.protocol.messages import Request, Result
from actors.storage.changes import HEAD
from actors.storage.head import RECEIPT_PREFIX

KEPT_SECONDS = 600
"""Routers stop resending a request well before its receipt is this old."""
_FEWEST_TO_PRUNE = 64

UNTOUCHED, PARTWAY, DONE = range(3)


class Receipt(msgspec.Struct, array_like=True, gc=False):
    number: int
    time: int = 0
    """When it was last stored; 0 if it never was."""
    progress: int = UNTOUCHED
    crashes: int = 0
    result: Result = None


_encoder = msgspec.msgpack.Encoder()
_decoder = msgspec.msgpack.Decoder(Receipt)


class Receipts:
    __slots__ = ("_by_slot", "_instance", "_prune_at")

    def __init__(self, instance: Instance, head: dict[str, bytes]) -> None:
        self._instance = instance
        self._by_slot = {
            field: _decoder.decode(data)
            for field, data in head.items()
            if field.startswith(RECEIPT_PREFIX)
        }
        self._prune_at = max(_FEWEST_TO_PRUNE, len(self._by_slot))

    def find(self, router: str, request: Request) -> tuple[str, Receipt]:
        """The request's slot, and its receipt, which is blank unless it has been here before."""
        slot = f"{RECEIPT_PREFIX}{router}:{request.slot}"
        known = self._by_slot.get(slot)
        return slot, known if known and known.number >= request.number else Receipt(request.number)

    def store(self, slot: str, receipt: Receipt) -> None:
        known = self._by_slot.get(slot)
        if known and known.number > receipt.number:
            return  # The router gave up on this request, and has reused its slot.
        receipt.time = int(self._instance.host.clock.now())
        self._by_slot[slot] = receipt
        self._instance.buffer.put(HEAD, slot, _encoder.encode(receipt))
        if len(self._by_slot) > self._prune_at:
            self.prune()

    def prune(self) -> None:
        oldest = self._instance.host.clock.now() - KEPT_SECONDS
        for slot in [slot for slot, receipt in self._by_slot.items() if receipt.time < oldest]:
            del self._by_slot[slot]
            self._instance.buffer.put(HEAD, slot, None)
        self._prune_at = max(_FEWEST_TO_PRUNE, 2 * len(self._by_slot))
