import pytest

from actors import App, ChatAgent, Skills
from actors.errors import SetupError
from actors.features.skills.catalog import skills_in
from actors.testing import Sandbox
from tests.support.docs import examples
from tests.support.tool_use import use

SKILL = "---\nname: refunds\ndescription: Rückgabe für Kunden.\n---\n\nAsk why.\n---\nThen pay.\n"


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else data.encode())


async def test_the_example_lists_a_skill_and_reads_it_on_demand(tmp_path):
    folder = tmp_path / "skills/refunds"
    write(folder / "SKILL.md", examples("code.md", "markdown")[0])
    write(folder / "forms/letter.txt", "Dear customer")
    write(folder / ".env", "hush")
    write(tmp_path / "secret", "hush")
    (folder / "link").symlink_to(tmp_path / "secret")
    names = {"__name__": "package.agents", "__file__": str(tmp_path / "package/agents.py")}
    exec(next(text for text in examples("code.md") if "Skills(" in text), names)

    async with Sandbox(App([names["Support"]])) as roost:

        async def read(name="refunds", **more):
            return await use(roost, names["Support"], "read_skill", name=name, **more)

        told = await read()
        assert told.startswith("Ask for the order") and told.endswith("files: forms/letter.txt]")
        assert await read(file="./forms/letter.txt") == "Dear customer"
        for file in (".env", "link", "../../secret", str(tmp_path / "secret")):
            assert (await read(file=file)).startswith("failed: The skill has no file")
        assert "There are: refunds." in await read("other")

    first = str(roost.model.requests[0].messages)
    assert "- refunds: Use when a customer" in first and "Ask for the order" not in first


@pytest.mark.parametrize(
    "data",
    [
        SKILL.encode("utf-8-sig"),
        SKILL.encode("utf-16"),
        SKILL.encode("cp1252"),
        SKILL.replace("\n", "\r\n"),
        SKILL.replace("\n", "\r"),
        SKILL.replace(": ", ":\xa0"),
        "\n\n" + SKILL.replace("---\n", "--- \n", 2),
        SKILL.replace("name: refunds\n", "metadata:\n  version: 1.0\n"),
        SKILL.replace("Rückgabe für", ">\n  Rückgabe\n  für"),
        SKILL.replace("Rückgabe für", "Rückgabe\n  für"),
        SKILL.replace("Rückgabe für Kunden.", '"Rückgabe für Kunden."'),
    ],
)
def test_a_file_is_read_however_it_was_saved(tmp_path, data):
    write(tmp_path / "shop/refunds/skill.md", data)
    write(tmp_path / "__MACOSX/refunds/SKILL.md", b"\0")

    (skill,) = skills_in(tmp_path).values()

    assert (skill.name, skill.description) == ("refunds", "Rückgabe für Kunden.")
    assert skill.instructions() == "Ask why.\n---\nThen pay."


@pytest.mark.parametrize("description", ["Use when: asked", "For issue #1", "[Beta] Pays", "no"])
def test_a_description_needs_no_quotes(tmp_path, description):
    write(tmp_path / "SKILL.md", f"---\ndescription: {description}\nname: a\n---")

    assert skills_in(tmp_path)["a"].description == description


@pytest.mark.parametrize(
    ("files", "told"),
    [
        ({}, "there is no folder"),
        ({"a/notes.md": SKILL}, "has no skills"),
        ({"a/SKILL.md": "# Refunds"}, "SKILL.md must begin with"),
        ({"a/SKILL.md": "---\nname: a\n---\n"}, "needs a description"),
        ({"a/SKILL.md": "---\nname: [\n---\n"}, "valid YAML"),
        ({"a/SKILL.md": SKILL, "b/SKILL.md": SKILL}, "both named refunds"),
    ],
)
def test_a_wrong_folder_stops_the_app(tmp_path, files, told):
    for name, text in files.items():
        write(tmp_path / "skills" / name, text)

    class Support(ChatAgent):
        features = (Skills(tmp_path / "skills"),)

    with pytest.raises(SetupError, match=told):
        App([Support]).check(".")
