"""How to ask each system for the same work."""

import contextlib
from typing import Any

import msgspec
import psutil

from benchmarks.harness.clients import Frame, Socket
from benchmarks.harness.server import Server

_JSON = "Content-Type: application/json\r\n"


class Roost:
    has_sockets = has_workflows = True

    def __init__(self, server: Server) -> None:
        self.server = server

    async def increment(self, key: str) -> int:
        return int((await self.server.request("POST", f"/agents/counter/{key}"))["count"])

    async def socket(self, key: str) -> Socket:
        return await self.server.socket(f"/agents/counter/{key}")

    async def run(self, key: str, steps: int) -> Any:
        """Start a workflow, and wait for its output."""
        return await self.server.request("POST", f"/steps/{key}?count={steps}")

    def close(self) -> None:
        """End whatever would outlive the server."""


class Cloudflare(Roost):
    has_workflows = False  # They are a hosted service, which workerd only imitates.


class Restate(Roost):
    has_sockets = False

    async def increment(self, key: str) -> int:
        return int((await self.server.request("POST", f"/counter/{key}/increment"))["count"])

    async def run(self, key: str, steps: int) -> Any:
        return await self.server.request("POST", f"/steps/{key}/run", str(steps), _JSON)


class _RivetSocket(Socket):
    headers = {"Sec-WebSocket-Protocol": "rivet, rivet_encoding.json"}  # noqa: RUF012

    def _request(self, call_id: str, method: str, args: object) -> object:
        call = {"id": int(call_id), "name": method, "args": args}
        return {"body": {"tag": "ActionRequest", "val": call}}

    @staticmethod
    def _decode(data: Any) -> Frame:
        body = msgspec.json.decode(data)["body"]
        # An id comes back as ["$BigInt", "7"].
        match body["tag"], body["val"]:
            case "Init", _:
                return Frame("cf_agent_state")
            case "ActionResponse", answer:
                return Frame("rpc", answer["id"][1], result=answer["output"])
            case _, error:
                return Frame("rpc", error["actionId"][1], success=False, error=str(error))


class Rivet(Roost):
    _BY_KEY = (
        "rvt-namespace=default&rvt-runner=default&rvt-token=default"
        "&rvt-method=getOrCreate&rvt-crash-policy=sleep&rvt-key="
    )

    def __init__(self, server: Server) -> None:
        super().__init__(server)
        self._paths: dict[str, str] = {}

    async def increment(self, key: str) -> int:
        path = self._paths.get(key) or f"/gateway/counter/request/?{self._BY_KEY}{key}"
        answer = await self.server.request("POST", path)
        self._paths[key] = f"/gateway/{answer['id']}@default/request/"  # This saves a lookup.
        return int(answer["count"])

    async def socket(self, key: str) -> Socket:
        path = f"/gateway/counter/connect?{self._BY_KEY}{key}"
        return await self.server.socket(path, _RivetSocket)

    async def run(self, key: str, steps: int) -> Any:
        path = f"/gateway/steps/action/output?{self._BY_KEY}{steps}-{key}"
        headers = f"{_JSON}X-Rivet-Encoding: json\r\n"
        return (await self.server.request("POST", path, '{"args": []}', headers))["output"]

    def close(self) -> None:
        # The engine runs in a session of its own, and stays when Node ends.
        for process in self.server.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
