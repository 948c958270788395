"""The paper's configuration, from pictures to a live sender."""

import cv2
import numpy as np
import pytest
import timm
import torch

from roadcast.codec import Codec, StreamError, read_stream
from roadcast.codec.entropy.quantizer import RvqCoding
from roadcast.codec.entropy.range_coder import Coder
from roadcast.evaluation.perceptual import LPIPS_BACKBONE, lpips_network
from roadcast.radio import Link
from roadcast.service.sender import Settings
from roadcast.training import train
from roadcast.training.adversary import Adversary
from roadcast.training.codebooks import Codebooks
from roadcast.training.loop import read_checkpoint
from roadcast.training.machine import Machine
from roadcast.training.paper import paper_shape
from tests.services.rig import ROOMY_MS, rig, take
from tests.training.drawn import SMALL_PAPER, command, scene, write_scenes


@pytest.fixture(scope="module")
def run(pictures, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    ten = write_scenes(tmp_path_factory.mktemp("ten"), [(256, 256)] * 10)  # so that one is set aside
    command("train", ten, pictures, "-o", folder, *SMALL_PAPER, "--depth", 1, "--depth", 4, "--steps", 9)
    return folder


@pytest.fixture(scope="module")
def codec(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    command("export", run, "-o", folder, "--depth", 1, "--profile-frames", 1)
    earlier = Codec.load(folder)
    data = earlier.encode(scene(0), 1)
    command("export", run, "-o", folder, "--depth", 4, "--profile-frames", 1)
    codec = Codec.load(folder)
    assert np.array_equal(codec.decode(data), earlier.decode(data)), "adding a depth must keep the others"
    return codec


def test_a_720p_stream_is_1265_bytes_a_step_before_nac(codec):
    assert (codec.layered, codec.depths, [row.depth for row in codec.profile]) == (False, (1, 4), [1, 4])
    rgb = scene(5, 1280, 720)
    streams = [codec.encode(rgb, depth) for depth in (1, 4)]
    assert list(map(codec.fixed_length_bytes, streams)) == [1265, 4 * 1265]
    shallow, deep = (cv2.PSNR(rgb, codec.decode(data)) for data in streams)
    assert 14 < shallow < deep


def test_the_tables_are_a_whole_2_gram_that_saves_bytes(codec):
    assert codec.model.variants["depth-04"].quantizer.index_frequencies.shape == (2049, 2048)
    data = codec.encode(scene(1, 700, 500), 4)
    assert len(data) < codec.fixed_length_bytes(data)


def test_only_whole_streams_at_depths_on_offer_are_coded(codec):
    rgb = scene(7, 131, 67)
    data = codec.encode(rgb, 4)
    assert codec.decode(data).shape == rgb.shape
    assert codec.encode(rgb, max_bytes=len(data) - 1) == codec.encode(rgb, 1)
    with pytest.raises(StreamError, match="not layered"):
        codec.decode(data[: read_stream(data).layer_ends[1]])
    with pytest.raises(ValueError, match="offers depths 1, 4"):
        codec.encode(rgb, 2)


def test_export_keeps_a_depth_that_is_there_and_names_one_that_is_not(run, codec):
    for depth, cause in ((4, "has depth 4 already"), (8, "has no depth 8")):
        with pytest.raises(ValueError, match=cause):
            command("export", run, "-o", codec.model.folder, "--depth", depth)


@pytest.mark.parametrize("link", [Link(direct=True), Link()])
async def test_a_sender_chooses_an_encoder_for_each_request(codec, link):
    async with rig() as live:
        sender = await live.sender(link, Settings(deadline_ms=ROOMY_MS), codec=codec)
        watch = (await live.receiver(sender, codec=codec)).client.watch()
        for seed, depth in enumerate((1, 4, None)):
            receipt = await sender.client.publish(scene(seed), depth=depth)
            shown = await take(watch)
            assert receipt.depth == shown.depth == (depth or 4)
            assert np.array_equal(shown.rgb, codec.decode(codec.encode(scene(seed), receipt.depth)))


def test_lpips_and_the_adversary_each_change_what_is_learned(pictures, tmp_path, monkeypatch):
    def untrained_lpips():
        with torch.device("meta"):  # its classifier alone would take seconds to fill
            vgg = timm.create_model(LPIPS_BACKBONE)
        for weight in vgg.features.to_empty(device="cpu").parameters():
            torch.nn.init.normal_(weight, std=0.02)
        return lpips_network(vgg)

    monkeypatch.setattr(train, "lpips", untrained_lpips)
    heads = []
    for index, more in enumerate([(), ("--lpips-weight", 1, "--lpips-side", 16), ("--gan-weight", 1)]):
        command(
            "train", pictures, "-o", tmp_path / str(index), *SMALL_PAPER, "--depth", 1, "--steps", 1, *more
        )
        heads.append(read_checkpoint(tmp_path / f"{index}/depth-01.pt")["stage"]["autoencoder.fine.1.weight"])
    assert all((head.sign() != heads[0].sign()).any() for head in heads[1:])


def test_splitting_leaves_a_short_codeword_for_tokens_with_nothing_left_to_code():
    codebooks = Codebooks(paper_shape(1), Machine(torch.device("cpu")))
    latents = codebooks.vectors[0, :64] * (np.arange(64) < 32)[:, None]
    codebooks.start_at(codebooks.vectors * (np.arange(2048) != 100)[:, None])
    for _ in range(8):
        run = RvqCoding(codebooks.quantizer, np.zeros((16, 16), np.uint8), latents.copy(), log_rows=64)
        run.advance(Coder.writer(0), 64)
        codebooks.observe(run)
        codebooks.end_round()
    assert np.linalg.norm(codebooks.vectors[0], axis=1).min() < 0.001


def test_each_side_of_the_gan_learns_from_its_own_loss_only():
    adversary, decoded = Adversary(2), torch.rand(1, 3, 32, 32, requires_grad=True)
    both = [decoded, next(adversary.parameters())]
    reached = [
        [grad is not None for grad in torch.autograd.grad(loss, both, allow_unused=True)]
        for loss in adversary(decoded, torch.rand(1, 3, 32, 32))
    ]
    assert reached == [[True, False], [False, True]]
