"""Creates a project for `roost new` from an example, its page and the files in `templates/`."""

import json
import re
import secrets
import shutil
import unicodedata
from collections.abc import Iterator
from importlib.metadata import Distribution, distribution
from pathlib import Path

from actors.cli.resources import RESOURCES, Template
from actors.errors import SetupError
from actors.web import built_in_page

_WEB_FILES = ("package.json", "tsconfig.json", "biome.json", "vite.shared.js", ".npmrc")
_IGNORED = (".git", ".venv", ".DS_Store")
_EXTRAS = {"assistant": "[knowledge,plots]"}
_MAX_NAME_LENGTH = 63
_ENV = ".env"
_CLUSTER_NAME = re.compile(r"(?<=^cluster_name: ).*|(?<=GroupName: ).*", re.MULTILINE)
_PROFILE_NAME = re.compile(r"(?<=IamInstanceProfile: \{Name: )roost")
_PLACEHOLDER = re.compile(r"\{\{\w+\}\}")


def create(folder: Path, template: Template) -> None:
    """Write the project into a new or empty folder. A clone of an empty repository is empty."""
    files = project_files(name_for(folder), template)
    try:
        if folder.exists() and any(each.name not in _IGNORED for each in folder.iterdir()):
            raise SetupError(f"{folder} is not empty. Give a folder that is new or empty.")
        made = not folder.exists()
        try:
            _write(folder, files)
        except BaseException:
            if made:
                shutil.rmtree(folder, ignore_errors=True)
            raise
    except OSError as error:
        raise SetupError(f"{folder} cannot be made: {error.strerror}.") from None


def name_for(folder: Path) -> str:
    """Make a name from the folder's that is valid for an app, a Python project and a cluster."""
    plain = unicodedata.normalize("NFKD", folder.resolve().name).encode("ascii", "ignore").decode()
    return "-".join(re.findall("[a-z0-9]+", plain.lower()))[:_MAX_NAME_LENGTH].rstrip("-") or "app"


def project_files(name: str, template: Template) -> dict[str, bytes]:
    web, example = RESOURCES / "web", RESOURCES / "examples" / template
    roost = distribution("roost-agents")
    values = {
        "{{name}}": name,
        "{{python}}": roost.metadata["Requires-Python"],
        "{{roost}}": json.dumps(
            requirement_for(roost, _EXTRAS.get(template, "")), ensure_ascii=False
        ),
    }
    files = {
        # The suffix .in keeps git and ruff from reading a template as their own settings.
        path.removesuffix(".in"): _PLACEHOLDER.sub(
            lambda found: values[found[0]], data.decode()
        ).encode()
        for folder in ("project", template)
        for path, data in _read(RESOURCES / "templates" / folder, "")
    }
    cluster = _PROFILE_NAME.sub(name, (RESOURCES / "cluster.yaml").read_text("utf-8"))
    files["aws-stack.yaml"] = (RESOURCES / "deploy" / "aws-stack.yaml").read_bytes()
    files["cluster.yaml"] = _CLUSTER_NAME.sub(f'"{name}"', cluster).encode()
    files |= {file.name: file.read_bytes() for file in example.glob("*.py")}
    if (settings := example / "roost.toml").exists():
        files["roost.toml"] += b"\n" + settings.read_bytes()
    files |= {f"web/{file}": (web / file).read_bytes() for file in _WEB_FILES}
    for source, target in (
        (built_in_page(template), "public/"),
        (web / "public", "web/public/"),
        (web / "src" / "ui", "web/src/ui/"),
        (web / "src" / "chat", "web/src/chat/"),
        (web / "src" / template, "web/src/app/"),
    ):
        files.update(_read(source, target))
    app = _adapt_example(files["app.py"].decode(), name, template)
    keys = re.findall(r'Secret\("(\w+_KEY)"\)', app)
    files["app.py"] = app.encode()
    files[_ENV] = "".join(f"{key}={secrets.token_urlsafe()}\n" for key in keys).encode()
    files["web/package.json"] = files["web/package.json"].replace(b"node build.js", b"vite build")
    return files


def requirement_for(roost: Distribution, extras: str = "") -> str:
    """Return a requirement that points to where this copy of Roost was installed from.

    The name alone would install whatever package an index has under that name.
    """
    origin = json.loads(roost.read_text("direct_url.json") or "null")
    if origin is None:
        return f"{roost.name}{extras}>={roost.version}"
    if vcs := origin.get("vcs_info"):
        return f"{roost.name}{extras} @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return f"{roost.name}{extras} @ {origin['url']}"


def _adapt_example(source: str, name: str, template: Template) -> str:
    source = source.replace(f'built_in_page("{template}")', '"public"')
    source = re.sub(r", built_in_page\b|\n +built_in_page,", "", source)
    source = source.replace(f"examples/{template}", ".")
    return source.replace(f'name="{template}"', f'name="{name}"')


def _read(folder: Path, prefix: str) -> Iterator[tuple[str, bytes]]:
    for file in folder.rglob("*"):
        if file.is_file() and "__pycache__" not in file.parts:
            yield prefix + file.relative_to(folder).as_posix(), file.read_bytes()


def _write(folder: Path, files: dict[str, bytes]) -> None:
    for path, data in files.items():
        file = folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(0o600 if path == _ENV else 0o666, exist_ok=False)
        file.write_bytes(data)
