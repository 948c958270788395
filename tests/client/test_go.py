"""Generates, builds and runs examples/go, on Debian's Go packages, which need no network."""

import asyncio
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from PIL import Image

from tests.services.rig import picture, rig

ROOT = Path(__file__).parents[2]
DEBIAN_GOPATH = Path("/usr/share/gocode")


@pytest.mark.slow
@pytest.mark.skipif(
    not (
        all(map(shutil.which, ("go", "protoc"))) and (DEBIAN_GOPATH / "src/google.golang.org/grpc").is_dir()
    ),
    reason="needs Debian's Go, protoc and gRPC packages",
)
async def test_the_go_example_publishes_a_1080p_picture_and_gets_it_back(tmp_path):
    example = shutil.copytree(ROOT / "examples/go", tmp_path / "src/roadcast")
    (tmp_path / "protos").symlink_to(ROOT / "protos")
    Image.fromarray(picture(0, 1920, 1080)).save(tmp_path / "road.jpg")
    environment = os.environ | {"GO111MODULE": "off", "GOPATH": f"{tmp_path}:{DEBIAN_GOPATH}"}

    def go(*arguments):
        return subprocess.check_output(["go", *arguments], cwd=example, env=environment, text=True)

    go("generate")
    async with rig() as live:
        sender = await live.sender()
        receiver = await live.receiver(sender)
        printed = await asyncio.to_thread(
            go, "run", ".", sender.address, receiver.address, tmp_path / "road.jpg"
        )
    assert "1920x1080, 6220800 bytes of RGB" in printed and '"from Go"' in printed
