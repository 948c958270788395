"""The outside programs that users pipe to and from."""

import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import pytest


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"needs {' and '.join(programs)}")


def ffmpeg(*words):
    return ["ffmpeg", "-nostdin", "-v", "error", *map(str, words)]


@contextmanager
def running(command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def mediamtx(folder, port):
    """An RTSP server on loopback, with everything else off."""
    settings = folder / "mediamtx.yml"
    settings.write_text(
        f"rtspAddress: 127.0.0.1:{port}\nrtspTransports: [tcp]\npaths: {{all_others: }}\n"
        "rtmp: false\nhls: false\nwebrtc: false\nsrt: false\nlogLevel: error\n"
    )
    with running(["mediamtx", settings], cwd=folder) as server:
        while server.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.02)
        yield f"rtsp://127.0.0.1:{port}/road"
