"""The fixture for tests that need a sandbox."""

import pytest

from tests.support.programs import require, require_permission


@pytest.fixture(scope="session")
def bubblewrap():
    options = ("--unshare-all", "--ro-bind", "/", "/")
    require_permission("make a sandbox", require("bwrap"), *options, "true")
