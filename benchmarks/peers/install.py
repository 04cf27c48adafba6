"""Installs a peer into the user's cache, at its first use."""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.npm import install_packages, node_environment


def install(name: str) -> Path:
    """Return the folder whose `start.sh PORT DATA_FOLDER` runs the peer."""
    source = Path(__file__).with_name(name)
    folder = install_packages(node_environment(), source).parent
    shutil.copytree(source, folder, dirs_exist_ok=True)
    if (folder / "requirements.txt").exists():
        for command in (
            ["venv", "--allow-existing", "--python", sys.executable, "venv"],
            ["pip", "install", "--compile-bytecode", "--python", "venv", "-r", "requirements.txt"],
        ):
            subprocess.run(["uv", "--quiet", *command], cwd=folder, check=True)
    return folder
