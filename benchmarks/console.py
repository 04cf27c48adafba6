"""`python -m benchmarks.console`: how long the console's pages take to open, on a large app.

One agent is made by a call, and 5,000 records over 30 days are written by the gateway's own log.
The rest are copies made in Redis. The charts show totals, so more calls would not slow them.
"""

import random
import shutil
import statistics
import time
from pathlib import Path

import httpx2
import typer
import uvloop
from playwright.sync_api import sync_playwright

from benchmarks.harness.benchmark import AUTO
from benchmarks.harness.contender import Contender
from benchmarks.harness.processes import scratch_folder
from benchmarks.harness.server import Server
from inference.gateway.log import CallLog
from inference.gateway.records import CallRecord
from inference.gateway.redis_pool import GatewayRedis
from inference.settings import GatewaySettings

_COUNTER = Path(__file__).parents[1] / "examples" / "counter"
_ROUNDS = 3
_BATCH = 5000
_DAYS = 30

_COPY_RECORDS = """
for _, entry in ipairs(redis.call('XRANGE', KEYS[1], '-', '+', 'COUNT', ARGV[1])) do
  redis.call('XADD', KEYS[1], '*', unpack(entry[2]))
end"""

# Milliseconds from the start of the navigation until the frame after every selector matches.
_OPENED = """async (selectors) => {
  const frame = () => new Promise(requestAnimationFrame);
  while (!selectors.every((each) => document.querySelector(each))) await frame();
  await frame();
  return performance.now();
}"""
_ROWS, _CHARTS, _NEXT = (
    "[aria-label=Requests] tbody tr, main:not(:has(.charts)) tbody tr",
    ".chart canvas",
    "a.button[href*='from=']",
)


def _make_agents(server: Server, count: int) -> None:
    with httpx2.Client(base_url=server.url, timeout=120) as http:
        http.post("/agents/counter/first").raise_for_status()
        http.post("/_roost/api/agent/sleep?id=counter/first").raise_for_status()
    copies = (f"/agents/counter/room-{number:07}" for number in range(count))
    server.copy_agent("/agents/counter/first", copies)


async def _make_records(redis_url: str, count: int) -> None:
    store, chance, now = GatewayRedis(redis_url, "counter"), random.Random(0), time.time()
    log = CallLog(store, GatewaySettings(log_entries=count))
    for number in range(_BATCH):
        record = CallRecord(
            id=f"call_{number:024x}",
            time=now - _DAYS * 86400 * (1 - number / _BATCH),
            route="chat/completions",
            model=chance.choice(("default", "small")),
            key="agents",
            user="ada",
            agent=f"counter/room-{number % 1000:07}",
            stream=True,
            outcome=chance.choices(("ok", "cached", "error"), (90, 9, 1))[0],
            input_tokens=chance.randrange(50, 900),
            output_tokens=chance.randrange(10, 300),
            dollars=chance.random() / 1000,
            seconds=chance.expovariate(1),
            prompt=f"user: Where is order {number}?",
            answer="It has shipped.",
        )
        log.add(record)
    await log.flush()
    while await store.client.xlen(stream := f"{store.prefix}log") < count:
        await store.client.eval(_COPY_RECORDS, 1, stream, _BATCH)
    await store.aclose()


def _measure(url: str, agents: int) -> None:
    pages = {
        "Agents": ("agents", [_ROWS]),
        "Agents, search for the last": (f"agents?search={agents - 1:07}", [_ROWS]),
        "Gateway, 24 hours": ("gateway", [_CHARTS, _ROWS]),
        "Gateway, 30 days": ("gateway?period=Last+30+days", [_CHARTS, _ROWS]),
        "Gateway, errors only": ("gateway?outcome=error", [_CHARTS, _ROWS]),
        "Gateway, search with no match": ("gateway?text=nowhere", [_CHARTS, _NEXT]),
    }
    print("| Page, with an empty cache | Median, ms | Slowest, ms |\n|---|---|---|")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for name, (path, selectors) in pages.items():
            times = []
            for _ in range(_ROUNDS):
                with browser.new_context() as context:
                    page = context.new_page()
                    page.goto(f"{url}/_roost/#/{path}", wait_until="commit")
                    times.append(page.evaluate(_OPENED, selectors))
            print(f"| {name} | {statistics.median(times):.0f} | {max(times):.0f} |", flush=True)


def main(agents: int = 100_000, records: int = 1_000_000) -> None:
    with (
        scratch_folder() as folder,
        Contender(AUTO, folder).serve(_COUNTER, gateway__log_entries=records) as server,
    ):
        uvloop.run(_make_records(server.run_file["redis_url"], records))
        _make_agents(server, agents)
        _measure(server.url, agents)


if __name__ == "__main__":
    typer.run(main)
