"""Which data the backup and restore commands open when the app is stopped."""

import shutil

import pytest

from actors.errors import SetupError
from actors.provision.backup import back_up, redis_of, restore_to
from actors.provision.local.data_folder import DataFolder
from actors.settings import Settings
from actors.storage.backup.files import place_at
from actors.storage.objects.store import ObjectStoreUnavailable
from tests.storage.tiers.kit import Notebook, app, having
from tests.support.tiers import TieredSandbox

ADA = Notebook.named("ada")


def running(settings):
    return TieredSandbox(app, settings.redis_url, settings.storage.url, name="notes")


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
async def earlier(tmp_path):
    """Leaves a stopped app in `original`, and a copy in `copy`. Gives a moment of its history."""
    with redis_of(tmp_path, tmp_path / "original", may_create=True) as settings:
        async with running(settings) as roost:
            await ADA.write("one")
            moment = await roost.cut()
            await ADA.write("two")
            await roost.cut()
    shutil.copytree(tmp_path / "original", tmp_path / "copy")
    return moment


@pytest.mark.parametrize("loss", ["objects", "objects/notes", "objects/notes/identity"])
async def test_a_copy_that_lacks_its_store_never_uses_the_originals(earlier, tmp_path, loss):
    (tmp_path / "copy" / loss).rename(tmp_path / "moved")
    before = files_in(tmp_path / "original")
    lacking = f"objects are not in {tmp_path}/copy/objects"

    with redis_of(tmp_path, tmp_path / "copy", may_create=True) as settings:
        with pytest.raises(SetupError, match=lacking):
            await restore_to(settings, None, earlier, skip_damaged=False)
        with pytest.raises(SetupError, match=lacking):
            await back_up(settings, place_at(str(tmp_path / "backup")), None, None)

    assert files_in(tmp_path / "original") == before


async def test_a_copy_is_restored_only_in_a_store_of_its_own(earlier, tmp_path):
    before = files_in(tmp_path / "original")

    with redis_of(tmp_path, tmp_path / "copy", may_create=True) as settings:
        outside = Settings(redis_url=settings.redis_url)
        with pytest.raises(SetupError, match=r"set storage\.url"):
            await restore_to(outside, None, earlier, skip_damaged=False)
        await restore_to(settings, None, 2**62, skip_damaged=False)
        async with running(settings):
            assert await ADA.read() == having("one", "two")

    assert files_in(tmp_path / "original") == before


@pytest.mark.parametrize("name", ["typo", "a/b", "kept/new", "kept"])
async def test_a_restore_that_finds_nothing_leaves_no_new_folder(tmp_path, name):
    (tmp_path / "kept").mkdir()
    (notes := tmp_path / "kept" / "notes.txt").write_text("mine")

    with (
        pytest.raises(ObjectStoreUnavailable),
        redis_of(tmp_path, tmp_path / name, may_create=True) as settings,
    ):
        await restore_to(settings, None, 0, skip_damaged=False)

    assert (list(tmp_path.iterdir()), notes.read_text()) == ([notes.parent], "mine")


def test_a_running_app_says_which_store_it_uses(tmp_path):
    with DataFolder(tmp_path / "data") as folder:
        folder.redis.mkdir()
        folder.describe_run({"redis_url": "unix:///running", "storage_url": "/elsewhere"})
        with redis_of(tmp_path, folder.path, may_create=False) as settings:
            assert (settings.redis_url, settings.storage.url) == ("unix:///running", "/elsewhere")
