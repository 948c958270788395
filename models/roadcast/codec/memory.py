"""The limit on a decoder's memory. A few bytes can claim a huge picture, so it is checked first."""

import math

from roadcast.codec.detail import is_present
from roadcast.codec.model import VIDEO_FINE, Variant
from roadcast.codec.picture import padded_working_size
from roadcast.codec.sizes import wants_half_size
from roadcast.codec.stream import MAX_DETAIL_PIXELS, Stream, StreamError

MAX_DECODING_BYTES = 2048 << 20
"""Enough for a video of the largest pictures that the encoder takes."""

# Bytes for each pixel of the working picture, or for detail of the full one. They are the growth of the
# peak resident set on 4K pictures, rounded up.
_NETWORKS, _HISTORY = 60, 125
_DETAIL, _DETAIL_HISTORY = 25, 80
_FULL_SIZE_VIDEO = 160


def check_memory(variant: Variant, stream: Stream, *, in_video: bool) -> None:
    header, layered = stream.header, variant.settings.depth is None
    size, pixels = f"{header.width}x{header.height}", math.prod(padded_working_size(header))
    if layered and not header.half_size and wants_half_size(header.height, header.width):
        if variant.folder.name != VIDEO_FINE or header.width * header.height > MAX_DETAIL_PIXELS:
            raise StreamError(
                f"the stream claims a {size} picture that was not halved, which no encoder writes"
            )
        needed = pixels * _FULL_SIZE_VIDEO
    else:
        in_video = in_video and layered
        needed = pixels * (_NETWORKS + _HISTORY * in_video)
        needed += header.width * header.height * is_present(stream) * (_DETAIL + _DETAIL_HISTORY * in_video)
    if needed > MAX_DECODING_BYTES:
        raise StreamError(
            f"decoding a {size} picture would take over the limit of {MAX_DECODING_BYTES >> 20:,} MiB"
        )
