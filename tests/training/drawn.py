"""Small training sets, and the commands run in this process so that torch is imported once."""

import av
import cv2
import numpy as np

from roadcast.cli.main import app
from roadcast.demo.scene import draw_road
from roadcast.media.pictures import write_picture
from roadcast.perception import Detections, Detector

EVEN_ONLY = ("--focus-steps", 0, "--even-steps")
SMALL_PAPER = ("--preset", "paper", "--width", 2, "--batch", 1, "--lpips-weight", 0)


def scene(seed, width=320, height=192):
    rng = np.random.default_rng(seed)
    rgb = cv2.resize(rng.integers(256, size=(3, 4, 3), dtype=np.uint8), (width, height))
    for corners in rng.integers((width, height), size=(12, 2, 2)).tolist():
        cv2.rectangle(rgb, *corners, rng.integers(256, size=3).tolist(), int(rng.choice([-1, 2, 5])))
    return rgb


def write_scenes(folder, sizes):
    folder.mkdir(parents=True, exist_ok=True)
    for index, size in enumerate(sizes):
        write_picture(folder / f"{index}.png", scene(index, *size))
    return folder


def command(*arguments):
    app(list(map(str, arguments)), standalone_mode=False)


def drive(start_s, count):
    """Frames of a drawn road, ten a second."""
    frames = (draw_road(start_s + n / 10) for n in range(count))
    return [cv2.resize(rgb, (320, 192), interpolation=cv2.INTER_AREA) for rgb in frames]


def write_clip(path, frames):
    path.parent.mkdir(exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 10, width=frames[0].shape[1], height=frames[0].shape[0])
        for rgb in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")))
        container.mux(stream.encode(None))
    return path


def as_video(codec, frames, **options):
    encoder = codec.video_encoder()
    return [encoder.encode(rgb, **options) for rgb in frames]


def played_psnr(codec, frames, streams):
    shown = map(codec.video_decoder().decode, streams)
    return np.mean([cv2.PSNR(*pair) for pair in zip(frames, shown, strict=True)])


class BoxDetector(Detector):
    """Sees a car in the left half of every picture, and a doubtful person in the right."""

    class_names = ("person", "car")
    calls = 0

    def find(self, rgb, min_score):
        BoxDetector.calls += 1
        height, width = rgb.shape[:2]
        return Detections([[0, 0, width / 2, height], [width / 2, 0, width, height]], [0.9, 0.1], [1, 0])


class CatDetector(BoxDetector):
    class_names = ("cat", "dog")


LABEL_WITH = ("--label-with", f"{__name__}:BoxDetector")
