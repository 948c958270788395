"""Whether predicted frames follow what changes, on scripted changes painted into real frames.

Means over a clip hide these faults: a lamp that keeps its old colour is a few pixels in a few frames.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import cv2
import numpy as np

from roadcast.codec import Codec
from roadcast.evaluation.lamps import LAMP_COLOURS, Reading, paint_lamps
from roadcast.evaluation.material import CLIP_FPS, SEGMENT_FRAMES, Material
from roadcast.evaluation.measures import psnr_db
from roadcast.evaluation.patches import ellipse
from roadcast.evaluation.results import Behaviour
from roadcast.evaluation.scene import OBSTACLE_COLOURS, Obstacle
from roadcast.media.pictures import Rgb
from roadcast.media.progress import progress

BEHAVIOUR_DEPTHS = (1, 2, 4)
LEAST_SIDE = 240
"""In a smaller picture the script's objects would overlap."""

# The script. Places are shares of the picture's width and height; the objects' sizes are pixels.
_BACKGROUNDS = 3
_SCRIPT_FRAMES = 32
_FRAMES_A_COLOUR = 4
_OBJECTS = (
    ("tyre", (0.42, 0.68), (20, 14)),
    ("carton", (0.28, 0.72), (20, 14)),
    ("cone", (0.52, 0.62), (20, 14)),
    ("tyre", (0.62, 0.62), (40, 28)),
    ("carton", (0.74, 0.72), (80, 56)),
)
_GOES, _RETURNS, _GOES_AGAIN = 3, 14, 23  # the objects are in the key frame; no lamp switches in these
_FRAMES_TO_SHOW = 2
_SHOWN_SHARE, _GHOST_SHARE = 1 / 2, 1 / 3
_CUT_SHARES, _BANDS = (0.15, 0.3, 0.6), 4
_LEAST_CUT_BYTES = 100  # the codec refuses a limit that leaves no room beside its header
_STANDING_FRAMES = 5 * CLIP_FPS
_NOISE_LEVELS = 2.0  # the deviation, in 8-bit levels, of a good sensor by day


def check_behaviour(codec: Codec, material: Material, depths: Sequence[int]) -> Iterator[Behaviour]:
    """At those of `BEHAVIOUR_DEPTHS` that are among `depths`, or else at the shallowest of `depths`."""
    segments = ([frame.rgb for frame in segment[:CLIP_FPS]] for segment in material.sample(_BACKGROUNDS))
    backgrounds = [frames for frames in segments if min(frames[0].shape[:2]) >= LEAST_SIDE]
    chosen = sorted(set(depths).intersection(BEHAVIOUR_DEPTHS) or {min(depths)}) if backgrounds else []
    for depth in progress(chosen, "Checking behaviour", len(chosen)):
        lamps, objects = [], []
        for frames in backgrounds:
            readings, shares = _follow_script(codec, depth, frames)
            lamps += readings
            objects += shares
        changes = [reading for lamp in lamps for reading in lamp[_FRAMES_A_COLOUR::_FRAMES_A_COLOUR]]
        standing = np.mean([_stand_still(codec, depth, frames[0]) for frames in backgrounds], 0).tolist()
        yield Behaviour(
            depth,
            lamp_pictures=sum(map(len, lamps)),
            lamp_pictures_wrong=sum(lamp.count(Reading.WRONG) for lamp in lamps),
            lamp_changes=len(changes),
            lamp_changes_late=len(changes) - changes.count(Reading.RIGHT),
            objects=len(objects),
            objects_late=sum(map(_is_late, objects)),
            ghost_frames=max(map(_ghost_frames, objects), default=0),
            cut_short_unevenness=max(_cut_short(codec, depth, frames[0]) for frames in backgrounds),
            sharpening_db=standing[0],
            sharpening_bytes=standing[1],
            key_frame_bytes=standing[2],
        )


def _follow_script(
    codec: Codec, depth: int, frames: list[Rgb]
) -> tuple[list[tuple[Reading, ...]], list[list[float]]]:
    """Frame by frame: how each lamp reads, and how far each object shows."""
    # A clip's second is played to and fro; a single picture becomes a standing camera.
    camera = itertools.cycle(frames + frames[-2:0:-1]) if len(frames) > 1 else _noisy(frames[0])
    readings, shares, stands_out = [], [], []
    hues = list(LAMP_COLOURS.values())
    send, send_control = _link(codec, depth), _link(codec, depth)
    for index, bare in enumerate(itertools.islice(camera, _SCRIPT_FRAMES)):
        turn = index // _FRAMES_A_COLOUR % len(hues)
        rgb, lamps = paint_lamps(bare, hues[turn:] + hues[:turn])
        # A coarse picture can be off towards an object's colour by itself, and that is no ghost.
        control = send_control(rgb)
        objects = [_object(bare, OBSTACLE_COLOURS[kind], place, size) for kind, place, size in _OBJECTS]
        is_there = index < _GOES or _RETURNS <= index < _GOES_AGAIN
        for one in objects if is_there else ():
            rgb = one.painted(rgb)
        decoded = send(rgb)
        readings.append([lamp.reads(decoded) for lamp in lamps])
        shares.append(
            [one.shown(decoded) - (0 if is_there else max(one.shown(control), 0)) for one in objects]
        )
        stands_out.append([one.stands_out for one in objects])
    return list(zip(*readings, strict=True)), np.transpose(shares)[np.all(stands_out, 0)].tolist()


def _link(codec: Codec, depth: int) -> Callable[[Rgb], Rgb]:
    encoder, decoder = codec.video_encoder(SEGMENT_FRAMES), codec.video_decoder()
    return lambda rgb: decoder.decode(encoder.encode(rgb, depth))


def _ghost_frames(shares: list[float]) -> int:
    """The longer of the two times that an object outlasts its going."""
    absences = shares[_GOES:_RETURNS], shares[_GOES_AGAIN:]
    return max(len(list(itertools.takewhile(lambda share: share >= _GHOST_SHARE, one))) for one in absences)


def _is_late(shares: list[float]) -> bool:
    return max(shares[_RETURNS : _RETURNS + _FRAMES_TO_SHOW + 1]) < _SHOWN_SHARE


def _cut_short(codec: Codec, depth: int, bare: Rgb) -> float:
    """A lorry-sized object comes while `max_bytes` allows only a part of a depth-1 still's bytes."""
    height, width = bare.shape[:2]
    box, changed = np.s_[height // 4 : 3 * height // 4, width // 3 : 2 * width // 3], bare.copy()
    changed[box] = 255 - bare[box][::-1]  # as much detail as the scene has, and none that can be predicted
    change = changed[box].astype(np.float32) - bare[box]
    still_bytes, unevenness = len(codec.encode(bare, 1)), 0.0
    for share in _CUT_SHARES:
        encoder, decoder = codec.video_encoder(SEGMENT_FRAMES), codec.video_decoder()
        decoder.decode(encoder.encode(bare, depth))
        limit = max(_LEAST_CUT_BYTES, round(share * still_bytes))
        drawn = (
            decoder.decode(encoder.encode(changed, depth, max_bytes=limit))[box].astype(np.float32)
            - bare[box]
        )
        bands = zip(np.array_split(drawn, _BANDS), np.array_split(change, _BANDS), strict=True)
        shown = [np.vdot(got, wanted) / np.vdot(wanted, wanted) for got, wanted in bands]
        unevenness = max(unevenness, float(np.ptp(np.clip(shown, 0, 1))))
    return unevenness


def _stand_still(codec: Codec, depth: int, clean: Rgb) -> tuple[float, float, int]:
    """The gain in PSNR against the picture without noise, a predicted frame's bytes, and the key frame's."""
    encoder, decoder = codec.video_encoder(SEGMENT_FRAMES), codec.video_decoder()
    streams = [encoder.encode(rgb, depth) for rgb in itertools.islice(_noisy(clean), _STANDING_FRAMES)]
    first_db, *_, last_db = (psnr_db(clean, decoder.decode(data)) for data in streams)
    return last_db - first_db, float(np.mean([len(data) for data in streams[1:]])), len(streams[0])


def _noisy(clean: Rgb) -> Iterable[Rgb]:
    """One field of noise at a new offset for each frame: drawing it anew takes longer than coding."""
    random = np.random.default_rng(0)
    noise = np.rint(random.normal(0, _NOISE_LEVELS, clean.shape)).astype(np.int16)
    while True:
        shifted = np.roll(noise, random.integers(noise.size))
        yield np.asarray(cv2.add(clean, shifted, dtype=cv2.CV_8U), np.uint8)


def _object(bare: Rgb, colour: tuple[int, int, int], place: Sequence[float], size: Sequence[int]) -> Obstacle:
    patch = ellipse(*_pixel(bare, place), *size)
    return Obstacle(patch.box, patch.mask, colour, patch.mean(bare))


def _pixel(rgb: Rgb, place: Sequence[float]) -> tuple[int, int]:
    return int(place[0] * rgb.shape[1]), int(place[1] * rgb.shape[0])
