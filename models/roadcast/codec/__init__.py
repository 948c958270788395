"""Pictures to bytes and back: `Codec`, on ONNX Runtime and Numba."""

from typing import TYPE_CHECKING, Any

from roadcast.codec.stream import MAX_DEPTH, MissingReferenceError, StreamError, read_stream

if TYPE_CHECKING:
    from roadcast.codec.codec import Codec

__all__ = ["MAX_DEPTH", "Codec", "MissingReferenceError", "StreamError", "read_stream"]


def __getattr__(name: str) -> Any:
    """The container and the profile are read by programs that should not wait for Numba to load."""
    if name != "Codec":
        raise AttributeError(name)
    from roadcast.codec.codec import Codec

    return Codec
