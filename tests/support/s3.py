"""A real S3 server for tests: MinIO, on loopback."""

import os
import secrets
import subprocess
from contextlib import ExitStack, suppress

import httpx2
import pytest

from actors.provision.processes import ProcessGroup
from tests.support.programs import from_conda_forge
from tests.support.server import free_port
from tests.support.waiting import wait_until


class S3Server(ExitStack):
    """`variables` is what a process needs in its environment to reach the server."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.port = free_port()
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            # Without keys, the client would ask a cloud's metadata address for some.
            "AWS_ACCESS_KEY_ID": "tester",
            "AWS_SECRET_ACCESS_KEY": "password",
        }

    def __enter__(self):
        (self.folder / "tests").mkdir(parents=True, exist_ok=True)
        self._group = self.enter_context(ProcessGroup())
        self.start()
        self.callback(self.kill)
        return self

    def new_url(self):
        """An empty prefix in a bucket that exists."""
        return f"s3://tests/{secrets.token_hex(4)}"

    def make_folder(self, url):
        from botocore.auth import S3SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials

        address = f"{self.variables['AWS_ENDPOINT_URL']}/{url.removeprefix('s3://')}/"
        request = AWSRequest("PUT", address)
        S3SigV4Auth(Credentials("tester", "password"), "s3", "us-east-1").add_auth(request)
        httpx2.put(address, headers=dict(request.headers), trust_env=False).raise_for_status()

    def start(self):
        env = {"MINIO_ROOT_USER": "tester", "MINIO_ROOT_PASSWORD": "password"}
        env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "HOME": str(self._group.scratch)}
        program = from_conda_forge("minio", "minio-server")
        command = [program, "server", "--address", f"127.0.0.1:{self.port}", self.folder]
        self.process = self._group.start(command, env=env, stdout=subprocess.DEVNULL)
        wait_until(self._is_ready)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _is_ready(self):
        url = f"{self.variables['AWS_ENDPOINT_URL']}/minio/health/cluster"
        with suppress(httpx2.TransportError):
            return httpx2.get(url, trust_env=False).is_success


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    """The run's one server, with this process's environment set to reach it."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in s3_server.variables.items():
        monkeypatch.setenv(name, value)
    return s3_server


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.slow)])
def storage_url(request, tmp_path):
    """A value for `storage.url`: once a folder, and once a prefix on the real S3 server."""
    if request.param == "folder":
        return str(tmp_path / "objects")
    return request.getfixturevalue("s3").new_url()
