"""Two writers with one output."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from roadcast.client import Picture
from roadcast.files.claims import new_file
from roadcast.files.outputs import open_output
from roadcast.v1 import pictures_pb2
from tests.media.clips import read, scene, write

PICTURE = Picture.of(
    pictures_pb2.Picture(width=96, height=64, encoding=pictures_pb2.ENCODING_RAW), scene(0).tobytes()
)


@pytest.mark.parametrize("overwrite", [False, True])
def test_of_many_at_once_one_gets_the_file(tmp_path, overwrite):
    together = threading.Barrier(8)

    def claim():
        together.wait()
        return new_file(tmp_path / "a.mp4", overwrite)

    with ThreadPoolExecutor(8) as pool:
        claims = [pool.submit(claim) for _ in range(8)]
    [file] = [each.result() for each in claims if not isinstance(each.exception(), ValueError)]
    with file:
        file.write(b"the winner's")
    assert (tmp_path / "a.mp4").read_bytes() == b"the winner's"


@pytest.mark.parametrize(("name", "overwrite"), [("a.mp4", False), ("a.mp4", True), ("pictures", False)])
def test_a_watcher_that_started_before_the_file_existed_does_not_take_it(tmp_path, name, overwrite):
    first, second = (open_output(str(tmp_path / name), overwrite) for _ in range(2))
    with closing(first), closing(second):
        first.write(PICTURE)
        with pytest.raises(ValueError, match="choose another name"):
            second.write(PICTURE)
    assert len(read(tmp_path / name)[0]) == 1


def test_encode_replaces_no_file_that_is_being_written(encode, tmp_path):
    source = write(tmp_path / "a.mp4", 1)
    with new_file(tmp_path / "a.rcs"):
        assert "is being written" in encode(source, tmp_path, overwrite=True)[0].error
    assert encode(source, tmp_path, overwrite=True)[0].error is None
