"""A privacy mask's pixels never leave the sender."""

import numpy as np
import pytest

from roadcast.client import Client, InvalidRequest
from roadcast.media.pictures import picture_bytes, write_picture
from roadcast.service.sender.privacy import PrivacyMasks
from tests.services.rig import Child, picture, rig, take

WINDOW = np.s_[10:41, 23:70]


def write_mask(path, where=WINDOW, size=(96, 160)):
    mask = np.zeros((*size, 3), np.uint8)
    mask[where] = 255
    write_picture(path, mask)
    return path


def with_secret(seed):
    rgb = picture().copy()
    rgb[WINDOW] = np.random.default_rng(seed).integers(1, 256, rgb[WINDOW].shape)
    return rgb


async def test_nothing_that_leaves_depends_on_what_is_behind_the_mask(tmp_path):
    masks = PrivacyMasks([f"main={write_mask(tmp_path / 'mask.png')}"])
    expected, sent = with_secret(0), []
    expected[WINDOW] = 0
    async with rig() as live:
        sender = await live.sender(masks=masks)
        at_sender, coded = sender.client.watch(), (await live.receiver(sender)).client.watch(encoding="coded")
        for frame in (raw := with_secret(1), with_secret(2), picture_bytes(with_secret(3), "png")):
            await sender.client.publish(frame, depth=4)
            assert ((await take(at_sender)).rgb == expected).all()
            sent.append(bytes((await take(coded)).data))
    assert sent[0] == sent[1] == sent[2] and (raw == with_secret(1)).all()


async def test_a_frame_whose_private_parts_are_unknown_is_refused(tmp_path):
    masks = PrivacyMasks([f"street={write_mask(tmp_path / 'mask.png')}", "road=none"])
    async with rig() as live:
        client = (await live.sender(masks=masks)).client
        shown = client.watch()
        with pytest.raises(InvalidRequest, match="none for 'Street'"):
            await client.publish(with_secret(0), stream="Street")
        with pytest.raises(InvalidRequest, match="is 160x96, and a 120x96 frame has another shape"):
            await client.publish(with_secret(0)[:, :120], stream="street")
        await client.publish(with_secret(1), stream="road", depth=1)
        assert ((await take(shown)).rgb == with_secret(1)).all()


@pytest.mark.parametrize(
    ("size", "hidden"),
    [((96, 160), np.s_[50, 70]), ((12, 20), np.s_[6, 8]), ((144, 240), np.s_[75:77, 105:107])],
)
def test_a_scaled_mask_hides_each_pixel_that_it_touches_and_no_other(tmp_path, size, hidden):
    masks = PrivacyMasks([f"main={write_mask(tmp_path / 'mask.png', (50, 70))}"])
    expected = np.full((*size, 3), 201, np.uint8)
    shown = masks.apply("main", expected.copy())
    expected[hidden] = 0
    assert (shown == expected).all()


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        (["black.png"], "is STREAM=PICTURE"),
        (["main="], "is STREAM=PICTURE"),
        (["main=absent.png"], "absent.png"),
        (["main=black.png"], "is all black"),
        (["main=none", "main=black.png"], "'main' twice"),
    ],
)
def test_a_mask_that_would_hide_nothing_is_refused(tmp_path, monkeypatch, entries, cause):
    monkeypatch.chdir(write_mask(tmp_path / "black.png", np.s_[:0]).parent)
    with pytest.raises(ValueError, match=cause):
        PrivacyMasks(entries)


@pytest.mark.slow
def test_a_vehicles_file_names_masks_beside_itself(tmp_path):
    write_mask(tmp_path / "windows.png")
    (tmp_path / "vehicle.toml").write_text('[sender]\nprivacy-mask = ["street=windows.png", "road=none"]')
    with (
        Child("sender", "--config", tmp_path / "vehicle.toml", "--listen", "127.0.0.1:0") as sender,
        Client(sender.wait_for("ready")["listen"]) as client,
    ):
        shown = client.watch()
        client.publish(with_secret(0), stream="street", depth=1)
        assert not next(shown).rgb[WINDOW].any()
