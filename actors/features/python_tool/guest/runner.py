"""Takes a program and its files on standard input, runs it, and gives back the files it changed.

Each direction has a line of JSON that lists the files, and then their bytes. What the program
prints goes to standard error.
"""

import ast
import contextlib
import hashlib
import json
import linecache
import os
import resource
import site
import sys
import traceback
from pathlib import Path
from typing import IO, Any

_PIECE_BYTES = 1024 * 1024
_NAME = "<program>"


def main() -> None:
    results, given = os.fdopen(os.dup(1), "wb"), sys.stdin.buffer
    os.dup2(2, 1)
    _say(results, "started")
    order = json.loads(given.readline())
    folder = Path.cwd()
    before = {
        path: digest for path, size in order["files"] if (digest := _receive(given, path, size))
    }
    for name, most in order["limits"].items():
        resource.setrlimit(getattr(resource, name), (most, most))
    os.nice(10)
    os.environ["FIRST_PLOT"] = str(order["first_plot"])
    _say(results, "running")
    if not _run(order["code"]):
        _say(results, None)
        return
    os.chdir(folder)
    after = {str(path): path for path in sorted(Path().rglob("*")) if _is_kept(path, before)}
    changed = [path for name, path in after.items() if before.get(name) != _digest(path)]
    files = [(str(path), path.stat().st_size) for path in changed]
    _say(results, {"files": files, "deleted": sorted(before.keys() - after.keys())})
    for name, size in files:
        with Path(name).open("rb") as file:
            _copy(file, results, size)
    results.flush()


def _say(results: IO[bytes], value: object) -> None:
    results.write(json.dumps(value).encode() + b"\n")
    results.flush()


def _receive(given: IO[bytes], name: str, size: int) -> bytes | None:
    path = Path(name)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("wb")
    except OSError as error:  # An agent may have both `a` and `a/b`, which a disk cannot.
        print(f"[The file {name} is not here: {error.strerror}.]")
        with Path(os.devnull).open("wb") as nowhere:
            _copy(given, nowhere, size)
        return None
    with file:
        _copy(given, file, size)
    return _digest(path)


def _copy(source: IO[bytes], target: IO[bytes], size: int) -> None:
    while piece := source.read(min(size, _PIECE_BYTES)):
        size -= target.write(piece)


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _is_kept(path: Path, before: dict[str, bytes]) -> bool:
    is_cache = "__pycache__" in path.parts and str(path) not in before
    return path.is_file() and not path.is_symlink() and not is_cache


def _run(code: str) -> bool:
    """As in a notebook, the value of a last expression is printed and open plots are shown."""
    sys.path += ["/packages", str(Path(__file__).parent), str(Path.cwd())]
    site.setquit()
    linecache.cache[_NAME] = (len(code), None, code.splitlines(keepends=True), _NAME)
    module = sys.modules["__main__"] = type(sys)("__main__")
    names: dict[str, Any] = vars(module)
    try:
        body = ast.parse(code, _NAME).body
        last = body.pop() if body and isinstance(body[-1], ast.Expr) else None
        exec(compile(ast.Module(body, []), _NAME, "exec"), names)
        if isinstance(last, ast.Expr):
            sys.displayhook(eval(compile(ast.Expression(last.value), _NAME, "eval"), names))
    except BaseException as error:
        if not isinstance(error, SystemExit) or error.code not in (None, 0):
            frames = error.__traceback__
            while frames and frames.tb_frame.f_code.co_filename != _NAME:
                frames = frames.tb_next
            traceback.print_exception(type(error), error, frames)
            return False
    if plots := sys.modules.get("roost_plots"):
        plots.show()
    # A file that the program left open still has its last bytes in a buffer.
    for value in list(names.values()):
        if type(value).__module__ == "_io" and not isinstance(value, type):
            with contextlib.suppress(Exception):
                value.flush()
    return True


if __name__ == "__main__":
    main()
    os._exit(0)  # Without waiting for the program's threads.
