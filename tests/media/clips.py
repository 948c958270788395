"""Small videos, written with FFmpeg's libraries as other programs would write them."""

from fractions import Fraction

import av
import numpy as np

from roadcast.media.sources import frames

FPS = 30


def scene(index, size=(96, 64)):
    """A red square that moves a pixel a frame, on noise, so that no frame codes to nothing."""
    rgb = np.random.default_rng(index).integers(90, 130, (size[1], size[0], 3), np.uint8)
    rgb[16:40, 4 + index % 60 : 28 + index % 60] = 230, 30, 30
    return rgb


def write(
    path, pictures, codec="libx264", pixels="yuv420p", *, ticks=None, options=None, muxing=None, prepare=None
):
    """`pictures` are RGB arrays or frames, or a number of frames of `scene`."""
    if isinstance(pictures, int):
        pictures = list(map(scene, range(pictures)))
    pictures = [
        av.VideoFrame.from_ndarray(each, format="rgb24") if isinstance(each, np.ndarray) else each
        for each in pictures
    ]
    with av.open(str(path), "w", container_options=muxing) as container:
        stream = container.add_stream(codec, FPS, options or {})
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = pictures[0].width, pictures[0].height, pixels
        if prepare:
            prepare(stream)
        for index, frame in enumerate(pictures):
            frame.pts, frame.time_base = ticks[index] if ticks else index, Fraction(1, FPS)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def read(path, **options):
    """The frames, and what was said to be wrong."""
    faults = []
    return list(frames(str(path), on_skip=faults.append, **options)), faults


def packets(path):
    with av.open(str(path)) as container:
        return [bytes(packet) for packet in container.demux() if packet.size]


def red_box(rgb):
    """The width and height of the square."""
    rows, columns = np.nonzero((rgb[..., 0] > 170) & (rgb[..., 1] < 90))
    return np.ptp(columns) + 1, np.ptp(rows) + 1
