import subprocess
import sys

from tests.support.paths import REPO


def test_every_benchmark_can_be_imported():
    """They borrow from the tests' support code, and nothing else would notice it changing."""
    paths = [*REPO.glob("benchmarks/[a-z]*.py"), *REPO.glob("benchmarks/*/__main__.py")]
    names = [".".join(path.relative_to(REPO).with_suffix("").parts) for path in paths]
    assert "benchmarks.wide.__main__" in names
    command = [sys.executable, "-c", f"import {', '.join(names)}"]
    result = subprocess.run(command, cwd=REPO, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
