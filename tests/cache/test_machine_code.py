import importlib
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numba
import pytest
from numba.core import event

from roadcast.cache import sources
from roadcast.cache.folders import cache_folder, cache_folders

SOURCES = {
    "__init__.py": "",
    "constants.py": "STEP = 1\n",
    "helpers.py": "from roadcast.cache.machine_code import compiled\nfrom sample.constants import STEP\n"
    "@compiled\ndef advance(x):\n    return x + STEP\n",
    "kernels.py": "from roadcast.cache.machine_code import compiled\nfrom sample import helpers\n"
    "@compiled\ndef twice(x):\n    return helpers.advance(helpers.advance(x))\n",
}


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    (tmp_path / "first/sample").mkdir(parents=True)
    for name, source in SOURCES.items():
        (tmp_path / "first/sample" / name).write_text(source)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("ROADCAST_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("platformdirs.user_cache_path", lambda _: tmp_path / "home")
    return tmp_path / "first"


def run(checkout):
    """What a new process would give, and whether it had to compile."""
    sources._read.cache_clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(checkout)
        with event.install_recorder("numba:compile") as compiling:
            result = importlib.import_module("sample.kernels").twice(0), bool(compiling.buffer)
    for name in [name for name in sys.modules if name.partition(".")[0] == "sample"]:
        del sys.modules[name]
    return result


def test_an_edit_two_imports_away_is_compiled_again(checkout):
    assert [run(checkout), run(checkout)] == [(2, True), (2, False)]
    (checkout / "sample/constants.py").write_text("STEP = 5\n")
    assert [run(checkout), run(checkout)] == [(10, True), (10, False)]


def test_nothing_is_written_to_the_install_and_numba_keeps_its_setting(checkout):
    before = numba.config.CACHE_DIR, sorted(checkout.rglob("*"))
    run(checkout)
    assert (numba.config.CACHE_DIR, sorted(checkout.rglob("*"))) == before


def test_old_versions_are_deleted(checkout, tmp_path):
    for age in range(20):
        (old := tmp_path / f"cache/compiled/sample.kernels-{age}").mkdir(parents=True)
        os.utime(old, (1000 - age, 1000 - age))
    run(checkout)
    kept = {each.name.partition("-")[2] for each in (tmp_path / "cache/compiled").iterdir()}
    assert len(kept) == 8 and kept > set("0123456")


@pytest.mark.parametrize("kept", [0, 0.5])
@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_file_cut_short_is_replaced(checkout, tmp_path, pattern, kept):
    run(checkout)
    (stored,) = (tmp_path / "cache").rglob(pattern)
    os.truncate(stored, int(stored.stat().st_size * kept))
    assert [run(checkout), run(checkout)] == [(2, True), (2, False)]


def test_code_that_cannot_be_saved_still_runs(checkout, tmp_path):
    run(checkout)
    (stored,) = (tmp_path / "cache").rglob("*.nbc")
    stored.unlink()
    stored.mkdir()
    assert run(checkout) == (2, True)


def test_a_read_only_cache_is_copied_and_not_compiled_again(checkout, tmp_path, monkeypatch):
    run(checkout)
    writable = tempfile.TemporaryFile

    def refusing(dir):  # permissions would not stop root
        if Path(dir).is_relative_to(tmp_path / "cache"):
            raise PermissionError(dir)
        return writable(dir=dir)

    monkeypatch.setattr(tempfile, "TemporaryFile", refusing)
    assert run(checkout) == (2, False)
    assert list(cache_folders()[-1].rglob("*.nbc"))


def test_without_a_home_the_temporary_folder_serves_and_without_that_it_still_runs(checkout, tmp_path):
    for blocked in ("cache", "home"):
        (tmp_path / blocked).write_text("a file, so that not even root can make the folder")
    assert [run(checkout), run(checkout)] == [(2, True), (2, False)]
    shutil.rmtree(temporary := cache_folder())
    temporary.touch()
    assert [run(checkout), run(checkout)] == [(2, True), (2, True)]
    with pytest.raises(PermissionError, match="ROADCAST_CACHE"):
        cache_folder()


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions")
@pytest.mark.usefixtures("checkout")
def test_a_temporary_folder_that_others_can_write_to_is_not_read():
    temporary = cache_folders()[-1]
    temporary.chmod(0o777)
    assert temporary not in cache_folders()
