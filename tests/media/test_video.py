"""Time, shape, colour, tags and damage in the video files that users bring."""

from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from roadcast.media.display import display_rgb
from roadcast.media.reading import SourceOptions
from roadcast.media.sources import frames
from roadcast.media.timeline import MAX_GAP_S, Timeline
from roadcast.media.video import VideoWriter
from tests.media.clips import FPS, packets, read, red_box, scene, write

B_FRAMES = {"x264-params": "bframes=3:b-adapt=0"}
NO_B_FRAMES = {"bf": "0", "g": "10"}


def times(read_frames):
    return [frame.time_s * FPS for frame in read_frames]


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.avi", "libx264", B_FRAMES),
        ("a.avi", "mpeg4", {"bf": "2"}),
        ("a.wmv", "libx264", B_FRAMES),
        ("a.flv", "libx264", B_FRAMES),
        ("a.mkv", "libx264", B_FRAMES),
        ("a.mp4", "libx264", B_FRAMES),
        ("a.ts", "libx264", B_FRAMES),
        ("a.h264", "libx264", B_FRAMES),
        ("a.mpg", "mpeg2video", {"bf": "2"}),
    ],
)
def test_b_frames_keep_their_beat_and_are_no_damage(tmp_path, name, codec, options):
    played, faults = read(write(tmp_path / name, 24, codec, options=options))
    assert (times(played), faults) == (pytest.approx(range(24), abs=0.1), [])


@pytest.mark.parametrize("name", ["a.ts", "a.mkv", "a.mp4"])
def test_a_clock_that_jumps_ahead_is_no_pause_and_a_short_pause_stays(tmp_path, name):
    ticks = [0, 1, 2, 3, 108_000, 108_001, 108_002, 108_062, 108_063]
    played, faults = read(write(tmp_path / name, 9, ticks=ticks, options=NO_B_FRAMES))
    assert (times(played), faults) == (pytest.approx([0, 1, 2, 3, 4, 5, 6, 66, 67], abs=0.1), [])


@pytest.mark.parametrize("count", [9, 45])
def test_joined_recordings_restart_the_clock_and_are_no_damage(tmp_path, count):
    path = write(tmp_path / "a.ts", count, options=B_FRAMES)
    path.write_bytes(path.read_bytes() * 2)
    played, faults = read(path)
    assert (times(played), faults) == (pytest.approx(range(2 * count), abs=0.1), [])


@given(st.lists(st.none() | st.floats(-1e9, 1e9) | st.floats(0, 2), min_size=2, max_size=30))
def test_times_rise_whatever_the_stamps(stamps):
    placed = list(map(Timeline(0.1).place, stamps))
    assert placed[0] == 0 and (np.diff(placed) >= 0).all()


def test_stamps_in_decoding_order_do_not_stretch_the_video():
    stamps = [0, *(4 * group + each for group in range(25) for each in (3, 2, 4, 1))]
    assert list(map(Timeline(0.04).place, np.array(stamps) * 0.04))[-1] == pytest.approx(4, abs=0.1)


def test_a_time_lapse_keeps_its_long_steps():
    placed = list(map(Timeline(60).place, [0, 60, 120, 180]))
    assert placed == [0, 60, 120, 180] and MAX_GAP_S < 60


@pytest.mark.parametrize("suffix", [".mjpeg", ".MJPG"])
def test_bare_motion_jpeg_plays_at_the_rate_that_is_given(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    path.write_bytes(b"".join(packets(write(tmp_path / "a.avi", 6, "mjpeg", "yuvj420p"))))
    played, faults = read(path, options=SourceOptions(fps=FPS))
    assert (times(played), faults) == (pytest.approx(range(6), abs=0.1), [])


def with_pixels(aspect):
    return lambda stream: setattr(stream.codec_context, "sample_aspect_ratio", Fraction(aspect))


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.mkv", "a.avi"])
@pytest.mark.parametrize(("aspect", "shape"), [("2", (64, 192)), ("1/2", (128, 96)), ("4/3", (64, 128))])
def test_pixels_are_made_square(tmp_path, name, aspect, shape):
    played, _ = read(write(tmp_path / name, 2, prepare=with_pixels(aspect)))
    assert played[0].rgb.shape[:2] == shape


def test_size_and_pixel_shape_may_change_within_a_file(tmp_path):
    wide = write(tmp_path / "wide.ts", 8, options=B_FRAMES, prepare=with_pixels(2))
    tall = write(
        tmp_path / "tall.ts",
        [scene(index, (64, 96)) for index in range(8)],
        options=B_FRAMES,
        prepare=with_pixels(1),
    )
    (tmp_path / "a.ts").write_bytes(wide.read_bytes() + tall.read_bytes())
    played, _ = read(tmp_path / "a.ts")
    assert [frame.rgb.shape[:2] for frame in played] == [(64, 192)] * 8 + [(96, 64)] * 8


def test_a_frame_of_another_shape_is_written_with_bars_and_not_stretched(tmp_path):
    with VideoWriter(tmp_path / "a.mp4") as writer:
        writer.write(scene(0, (128, 64)))
        writer.write(scene(0, (64, 128)))
    assert [red_box(frame.rgb) for frame in read(tmp_path / "a.mp4")[0]] == [(24, 24), (12, 12)]


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_turns_and_mirrors(tmp_path, degrees, mirrored):
    stored = np.zeros((48, 64, 3), np.uint8)
    stored[:16, :32] = 255
    path = write(
        tmp_path / "a.mp4",
        [stored],
        options={"qp": "0"},
        prepare=lambda stream: stream.set_display_rotation(degrees, hflip=mirrored),
    )
    turned = np.rot90(stored, degrees // 90)
    np.testing.assert_allclose(read(path)[0][0].rgb, turned[:, ::-1] if mirrored else turned, atol=3)


def flat_yuv(size, rgb, kr, kb, bits=8):
    """`rgb` from 0 to 1, in the limited range."""
    r, g, b = rgb
    y = kr * r + (1 - kr - kb) * g + kb * b
    levels = 16 + 219 * y, 128 + 224 * (b - y) / (2 - 2 * kb), 128 + 224 * (r - y) / (2 - 2 * kr)
    frame = av.VideoFrame(*size, "yuv420p" if bits == 8 else "yuv420p10le")
    kind = np.dtype("u1" if bits == 8 else "<u2")
    for plane, level in zip(frame.planes, levels, strict=True):
        plane.update(np.full(plane.buffer_size // kind.itemsize, round(level * 2 ** (bits - 8)), kind))
    return frame


@pytest.mark.parametrize(
    ("size", "kr", "kb"),
    [((1280, 720), 0.2126, 0.0722), ((720, 1280), 0.2126, 0.0722), ((720, 576), 0.299, 0.114)],
)
def test_untagged_video_has_the_colours_of_its_size(tmp_path, size, kr, kb):
    path = write(
        tmp_path / "a.mp4", [flat_yuv(size, (0.1, 0.8, 0.2), kr, kb)], options={"preset": "ultrafast"}
    )
    np.testing.assert_allclose(read(path)[0][0].rgb[9, 9], [25, 204, 51], atol=3)


@pytest.mark.parametrize(("yuv", "rgb"), [("bt709", [25, 204, 51]), ("bt709-full", [38, 191, 60])])
def test_the_user_may_say_how_yuv_is_coded(tmp_path, yuv, rgb):
    path = write(tmp_path / "a.mp4", [flat_yuv((64, 64), (0.1, 0.8, 0.2), 0.2126, 0.0722)])
    np.testing.assert_allclose(read(path, options=SourceOptions(yuv=yuv))[0][0].rgb[9, 9], rgb, atol=3)


def test_a_reserved_colour_tag_counts_as_none():
    frame = flat_yuv((1280, 720), (0.1, 0.8, 0.2), 0.2126, 0.0722)
    frame.colorspace = frame.color_trc = frame.color_primaries = 3
    np.testing.assert_allclose(display_rgb(frame)[9, 9], [25, 204, 51], atol=3)


def hlg(light):
    light = light * 0.265  # BT.2408 puts ordinary white at 75% of the signal
    return np.where(
        light <= 1 / 12, np.sqrt(3 * light), 0.17883 * np.log(abs(12 * light - 0.28467)) + 0.55991
    )


def pq(light):
    power = (light * 203 / 10_000) ** (2610 / 16384)  # and at 203 cd/m2
    return ((107 / 128 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


@pytest.mark.parametrize(
    ("transfer", "curve"), [("arib-std-b67", hlg), pytest.param("smpte2084", pq, marks=pytest.mark.slow)]
)
def test_hdr_is_mapped_to_ordinary_colours(tmp_path, transfer, curve):
    to_2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    colours = np.array([(200, 40, 40), (120, 120, 120), (250, 250, 250)])
    stored = [
        flat_yuv((64, 64), curve(to_2020 @ (each / 255) ** 2.4), 0.2627, 0.0593, 10) for each in colours
    ]
    tags = {"x265-params": f"log-level=none:colorprim=bt2020:transfer={transfer}:colormatrix=bt2020nc"}
    played, _ = read(write(tmp_path / "a.mov", stored, "libx265", "yuv420p10le", options=tags))
    np.testing.assert_allclose([frame.rgb[9, 9] for frame in played], colours, atol=30)


def test_thermal_video_keeps_its_contrast(tmp_path):
    ramp = np.tile(np.linspace(0, 1, 64), (48, 1))
    stored = av.VideoFrame.from_ndarray((7600 + 500 * ramp).astype(np.uint16), format="gray16le")
    played, _ = read(write(tmp_path / "a.mkv", [stored], "ffv1", "gray16le"))
    np.testing.assert_allclose(played[0].rgb[..., 1], 255 * ramp, atol=2)


@pytest.mark.parametrize("name", ["a.mov", "a.avi"])
def test_tags_need_not_be_utf8(tmp_path, name):
    def tag(stream):
        stream.metadata["title"] = stream.metadata["handler_name"] = "Xvant"
        stream.container.metadata["title"] = "Xvant"

    path = write(tmp_path / name, 3, prepare=tag)
    path.write_bytes(path.read_bytes().replace(b"Xvant", b"\xc0vant"))
    played, faults = read(path)
    assert (len(played), faults) == (3, [])


@pytest.mark.parametrize(
    ("name", "codec", "pixels"),
    [
        ("a.avi", "mjpeg", "yuvj420p"),
        ("a.mov", "mjpeg", "yuvj420p"),
        ("a.mp4", "libx264", "yuv420p"),
        ("a.mkv", "libx264", "yuv420p"),
    ],
)
def test_one_bad_frame_costs_that_frame_alone(tmp_path, name, codec, pixels):
    path = write(tmp_path / name, 30, codec, pixels, options=NO_B_FRAMES)
    lost = packets(path)[12]
    path.write_bytes(path.read_bytes().replace(lost, bytes(len(lost))))
    played, faults = read(path)
    assert times(played) == pytest.approx([index for index in range(30) if index != 12], abs=0.1)
    assert faults == [f"{path} is damaged at frame 13; 29 frames were read"]
    with pytest.raises(ValueError, match="damaged at frame 13"):
        list(frames(str(path)))


@pytest.mark.parametrize("name", ["a.mkv", "a.ts", "a.avi", "a.flv", "a.mp4"])
def test_a_lost_stretch_is_named_and_the_rest_is_read(tmp_path, name):
    path = write(
        tmp_path / name, 90, options=NO_B_FRAMES | {"crf": "10"}, muxing={"cluster_size_limit": "8000"}
    )
    data = bytearray(path.read_bytes())
    start, length = len(data) // 3, len(data) // 15
    data[start : start + length] = bytes(length)
    path.write_bytes(data)
    played, faults = read(path)
    assert 60 < len(played) < 90 and times(played)[-1] > 80
    assert len(faults) == 1 and "is damaged at frame" in faults[0]


@pytest.mark.parametrize("share", [0.98, 0.9, 0.57])
@pytest.mark.parametrize(
    ("name", "muxing"),
    [
        ("a.mp4", {"movflags": "faststart"}),
        ("a.mp4", {"movflags": "frag_keyframe+empty_moov"}),
        ("a.mkv", {"live": "1"}),
        *((name, None) for name in ("a.mkv", "a.avi", "a.ts", "a.flv")),
    ],
)
def test_a_file_that_is_cut_short_gives_the_frames_before_the_cut(tmp_path, name, muxing, share):
    path = write(tmp_path / name, 60, options={"crf": "10", "g": "10"}, muxing=muxing)
    # Where a file promises no length, a cut between two packets cannot be told from its end.
    cut = round(path.stat().st_size * share) | 1  # no MPEG-TS packet has an odd length
    if muxing == {"live": "1"}:
        with av.open(str(path)) as container:
            packets = [(each.size, each.pos) for each in container.demux() if each.size and each.pos < cut]
        size, start = max(packets[-3:])
        cut = start + size - 1
    path.write_bytes(path.read_bytes()[:cut])
    played, faults = read(path)
    assert len(played) == pytest.approx(60 * share, abs=6)
    assert len(faults) == 1 and str(path) in faults[0]


@pytest.mark.parametrize("offset", [-2, 0, 5, 16])
@pytest.mark.parametrize("name", ["a.flv", "a.mkv", "a.avi"])
def test_a_cut_in_the_framing_between_two_packets_is_named(tmp_path, name, offset):
    path = write(tmp_path / name, 30, options=NO_B_FRAMES | {"crf": "10"})
    with av.open(str(path)) as container:
        starts = [each.pos for each in container.demux() if each.size]
    path.write_bytes(path.read_bytes()[: starts[20] + offset])
    played, faults = read(path)
    assert len(played) in (19, 20) and len(faults) == 1 and "cut short" in faults[0]


def with_sound(path, codec="libx264", options=None):
    """Sixty frames in MP4, with noise in AAC between them. Returns where the index begins."""
    rng = np.random.default_rng(0)
    with av.open(str(path), "w") as container:
        video = container.add_stream(codec, FPS, {"crf": "10"} | (options or {}), width=96, height=64)
        sound = container.add_stream("aac", 48_000, layout="mono")
        for index in range(60):
            container.mux(video.encode(av.VideoFrame.from_ndarray(scene(index), format="rgb24")))
            noise = av.AudioFrame.from_ndarray(rng.uniform(-1, 1, (1, 1600)).astype("f4"), "fltp", "mono")
            noise.sample_rate = 48_000
            container.mux(sound.encode(noise))
        container.mux(video.encode() + sound.encode())
    return path.read_bytes().rindex(b"moov")


def assert_saved(path, whole, least):
    played, faults = read(path)
    assert len(played) >= least and faults == [
        f"{path} is cut short, without its index; {len(played)} frames were read"
    ]
    assert times(played) == pytest.approx(range(len(played)), abs=0.1)
    assert all((ours.rgb == theirs.rgb).all() for ours, theirs in zip(played[:50], whole, strict=False))


@pytest.mark.parametrize(
    ("codec", "options"), [("libx264", None), ("libx265", {"x265-params": "log-level=none"})]
)
def test_an_mp4_that_lost_its_index_is_read_with_its_own_settings_or_a_neighbours(tmp_path, codec, options):
    first, second = tmp_path / "001.mp4", tmp_path / "002.mp4"
    index_at = with_sound(first, codec, options)
    data, (whole, _) = first.read_bytes(), read(first)
    second.write_bytes(data[: index_at * 98 // 100])
    assert_saved(second, whole, 56)
    write(first, [scene(0, (320, 240))])
    with pytest.raises(ValueError, match="no index"):
        read(second)
    second.write_bytes(data[: index_at + 1000])
    assert_saved(second, whole, 60)
    second.write_bytes(data[:-10])
    assert read(second)[1] == [f"{second} is cut short; 60 frames were read"]


def test_an_mp4_that_was_never_closed_is_read_if_it_repeats_its_settings(tmp_path):
    path = tmp_path / "a.mp4"
    index_at = with_sound(path, options={"x264-params": "repeat-headers=1"})
    data, (whole, _) = bytearray(path.read_bytes()), read(path)
    data[data.index(b"mdat") - 4 : data.index(b"mdat")] = bytes(4)
    path.write_bytes(data[: index_at - 4])
    assert_saved(path, whole, 60)
