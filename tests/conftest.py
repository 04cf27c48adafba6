import os
import signal
import sys

import pytest

from actors.observability import masking

# A module comes before those that import it, so that pytest can rewrite its assertions.
pytest_plugins = [
    "tests.support.programs",
    "tests.support.bubblewrap",
    "tests.support.gateway",
    "tests.support.node",
    "tests.support.provider",
    "tests.support.redis",
    "tests.support.s3",
    "tests.support.sandboxes",
    "tests.support.scripted_socket",
    "tests.support.scripted_chat",
    "tests.support.selection",
]

# A shell starts a background job with Ctrl-C ignored, and the commands under test would inherit it.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Many container images set this variable, and `uv run` installs packages without compiling them.
# Each of the hundreds of processes that the tests start would then compile its libraries again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


@pytest.fixture(autouse=True)
def _no_secrets_from_earlier_tests():
    """A process masks a secret for as long as it lives, in whatever text a later test expects."""
    masking._secrets.clear()
    masking._tokens.clear()
