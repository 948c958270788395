import importlib
import os
import shutil
import sys
import tempfile

import pytest
from numba.core import event

from roadcast.cache import machine_code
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
    machine_code._read.cache_clear()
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


def test_equal_sources_elsewhere_share_the_code(checkout, tmp_path):
    run(checkout)
    assert run(shutil.copytree(checkout, tmp_path / "second")) == (2, False)


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_file_cut_short_is_replaced(checkout, tmp_path, kept):
    run(checkout)
    (stored,) = (tmp_path / "cache/compiled").iterdir()
    os.truncate(stored, int(stored.stat().st_size * kept))
    assert [run(checkout), run(checkout)] == [(2, True), (2, False)]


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
