"""roadcast works wherever it is installed. `make test-lowest` and `make test-aarch64` run these too."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import cv2
import onnx
import pytest

from roadcast.codec import Codec
from roadcast.codec.profile import SHIPPED_MODEL
from roadcast.demo.scene import draw_road
from roadcast.media.pictures import write_picture
from roadcast.perception import Detector
from tests.perception.small_yolo import small_yolo

ROOT = Path(__file__).parents[1]


def test_a_round_trip(tmp_path):
    onnx.save(small_yolo(), tmp_path / "small.onnx")
    codec, detector = Codec.load(), Detector.load(tmp_path / "small.onnx")
    encoder, decoder = codec.video_encoder(), codec.video_decoder()
    sizes = []
    for step in range(3):
        rgb = draw_road(step / 25)[300:492, 500:820]
        sizes.append(len(data := encoder.encode(rgb, depth=8)))
        decoded = decoder.decode(data)
        assert cv2.PSNR(decoded, rgb) > 26
    assert max(sizes[1:]) < sizes[0]  # they were predicted
    assert len(detector.detect(decoded, 0.05))
    assert not len(detector.detect(decoded, 0.999))


def test_the_wheel_holds_the_weights_and_the_notice_of_their_terms(tmp_path):
    builder = pytest.importorskip("hatchling.builders.wheel").WheelBuilder(str(ROOT))
    (path,) = builder.build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(path) as wheel:
        names = wheel.namelist()
        (notice,) = (wheel.read(name).decode() for name in names if name.endswith("/NOTICE"))
    assert all(word in notice for word in ("BDD100K", "YOLO", "x265"))
    weights = {
        file.relative_to(ROOT / "models").as_posix() for file in SHIPPED_MODEL.rglob("*") if file.is_file()
    }
    assert weights and weights <= set(names)
    assert Path(path).stat().st_size < 25e6


@pytest.mark.skipif(not (ROOT / ".git").exists() or not shutil.which("git"), reason="needs a git checkout")
def test_a_clone_with_autocrlf_has_the_same_bytes(tmp_path):
    def check_out(autocrlf):
        folder = tmp_path / autocrlf
        command = ["git", "-c", f"core.autocrlf={autocrlf}", "checkout-index", "--all", f"--prefix={folder}/"]
        subprocess.run(command, cwd=ROOT, check=True)
        return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}

    windows, plain = check_out("true"), check_out("false")
    assert plain and not [name for name in plain if windows[name] != plain[name]]


@pytest.mark.slow
def test_a_command_runs_with_nowhere_to_write_but_its_output(tmp_path):
    """Each folder lies under a file, where not even root can make it."""
    (blocked := tmp_path / "blocked").touch()
    (tmp_path / f"roadcast-{getattr(os, 'getuid', str)()}").touch()
    env = os.environ | dict.fromkeys(("HOME", "XDG_CACHE_HOME", "ROADCAST_CACHE"), str(blocked / "home"))
    write_picture(tmp_path / "road.png", draw_road(0)[:64, :64])
    command = [sys.executable, "-m", "roadcast.cli", "encode", "road.png", "-o", "out"]
    subprocess.run(command, cwd=tmp_path, env=env | {"TMPDIR": str(tmp_path)}, check=True)
    assert Codec.load().decode((tmp_path / "out/road.rcs").read_bytes()).shape == (64, 64, 3)


def test_no_source_uses_numbas_own_cache():
    """It runs stale code after an edit to another file, and cannot be imported without a writable folder."""
    sources = [file for part in ("client", "lab", "models", "server") for file in (ROOT / part).rglob("*.py")]
    assert sources and not [
        file for file in sources if re.search(r"@\S*jit\(.*cache=True", file.read_text("utf-8"))
    ]
