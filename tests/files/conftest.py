import pytest

from roadcast.codec import Codec
from roadcast.files.batch import run_all
from roadcast.files.decoding import Decoding
from roadcast.files.encoding import Encoding
from roadcast.media.reading import SourceOptions


def outcomes(work, source, out):
    seen = []
    run_all(work, [source], out, 1, seen.append)
    return seen


@pytest.fixture(scope="session")
def codec():
    return Codec.load()


@pytest.fixture(scope="session")
def encode(codec):
    """What `roadcast encode` does, without a process of its own."""

    def run(source, out, depth=2, overwrite=False, topic=None):
        work = Encoding(codec, depth, None, False, None, 5, SourceOptions(topic=topic), overwrite)
        return outcomes(work, source, out)

    return run


@pytest.fixture(scope="session")
def decode(codec):
    def run(source, out, video_as="mp4", depth=None, overwrite=False):
        return outcomes(Decoding(codec, depth, video_as, overwrite), source, out)

    return run
