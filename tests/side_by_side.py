"""Remakes the README's picture of roadcast beside x265, and prints the figures of its caption.

python -m tests.side_by_side
"""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from roadcast.codec import Codec
from roadcast.demo.scene import draw_road
from roadcast.evaluation.material import CLIP_FPS, SourceFrame
from roadcast.evaluation.ours import Ours
from roadcast.evaluation.peers import FULL, HALF, HEVC_VIDEO, ConstantRateHevc
from roadcast.evaluation.results import FOCUS_ON, VIDEO
from roadcast.evaluation.settings import STEADY

TARGET = Path(__file__).parents[1] / "docs/pictures/side-by-side.webp"
RATE, FRAMES = 800, 40
"""The lowest bytes a frame, and the length of a clip, in docs/results.md."""
CROP = (400, 270, 880, 540)
"""The middle of the road, which is shown at its true size."""
LABEL_PX, GAP_PX = 34, 6


class Played(NamedTuple):
    mean_bytes: float
    mean_psnr: float
    last: np.ndarray


def play(setting, clip):
    """As `roadcast eval` plays a steady stream: the warm-up, with the only key frame, is not counted."""
    encode, decode = setting.encoder(clip[0]), setting.decoder()
    sizes, psnrs = [], []
    for frame in STEADY.frames(clip):
        data = encode(frame)
        rgb = decode(data, frame)
        sizes.append(len(data))
        psnrs.append(cv2.PSNR(rgb, frame.rgb))
    return Played(np.mean(sizes[STEADY.warm_up :]), np.mean(psnrs[STEADY.warm_up :]), rgb)


def sheet(columns):
    """Under each label, the whole frame above its middle."""
    width, height = CROP[2] - CROP[0], CROP[3] - CROP[1]
    page = Image.new(
        "RGB", (len(columns) * (width + GAP_PX) - GAP_PX, LABEL_PX + 2 * height + GAP_PX), "white"
    )
    for number, (label, rgb) in enumerate(columns.items()):
        left, frame = number * (width + GAP_PX), Image.fromarray(rgb)
        ImageDraw.Draw(page).text((left + 4, 4), label, "black", ImageFont.load_default(22))
        page.paste(frame.resize((width, height), Image.Resampling.LANCZOS), (left, LABEL_PX))
        page.paste(frame.crop(CROP), (left, LABEL_PX + height + GAP_PX))
    return page


def main():
    clip = [SourceFrame(f"{number}", draw_road(number / CLIP_FPS)) for number in range(FRAMES)]
    runs = {
        size: play(ConstantRateHevc(HEVC_VIDEO, size, RATE, playback=STEADY), clip) for size in (HALF, FULL)
    }
    x265 = max(runs.values(), key=lambda run: run.mean_psnr)
    # x265 does not meet its rate exactly, so roadcast may take no more than x265 took.
    setting = Ours(VIDEO, FOCUS_ON, int(x265.mean_bytes), Codec.load(), is_rate=True, playback=STEADY)
    ours = runs["roadcast"] = play(setting, clip)
    for name, run in runs.items():
        print(f"{name}: {run.mean_bytes:.0f} bytes a frame, {run.mean_psnr:.2f} dB")
    columns = {
        "Camera": clip[-1].rgb,
        f"roadcast, {ours.mean_bytes:.0f} bytes a frame": ours.last,
        f"x265, {x265.mean_bytes:.0f} bytes a frame": x265.last,
    }
    sheet(columns).save(TARGET, quality=95, method=6)


if __name__ == "__main__":
    main()
