import asyncio
from contextlib import AsyncExitStack

import pytest

from actors.errors import Unavailable
from actors.features import slots


@pytest.mark.parametrize("machine_wide", [False, True])
async def test_one_user_cannot_take_every_slot(monkeypatch, tmp_path, machine_wide):
    monkeypatch.setattr(slots.platformdirs, "user_cache_path", lambda _: tmp_path)
    here = slots.Slots("Python", in_all=4, for_each=1, machine_wide=machine_wide)
    # Another object's locks exclude as another process's would.
    there = slots.Slots("Python", in_all=4, for_each=1, machine_wide=True) if machine_wide else here
    async with AsyncExitStack() as held, asyncio.timeout(60):
        for thread in "ab":
            await held.enter_async_context(here.one_for(f"chat/{thread}", "ada"))
        await held.enter_async_context(there.one_for("chat/c", "bo"))
        monkeypatch.setattr(slots, "_WAIT_SECONDS", 1)
        with pytest.raises(Unavailable, match="busy"):
            await held.enter_async_context(there.one_for("chat/d", "ada"))
