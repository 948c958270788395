import os
import random
from itertools import accumulate

import pytest

from roadcast.radio import BlockError, Link, Reassembler, TransportBlock, WholeLayers, cut_blocks
from roadcast.radio.blocks import Layer

PAYLOAD_BYTES = Link(resource_blocks=10).payload_bytes
FUZZ_INPUTS = int(os.environ.get("ROADCAST_FUZZ_INPUTS", 20_000))


def random_frame(rng, frame_id):
    ends = list(accumulate(rng.randint(1, 300) for _ in range(rng.randint(1, 16))))
    data = rng.randbytes(ends[-1])
    layers = [Layer(depth, end, rng.randrange(28), 1, 0) for depth, end in enumerate(ends, 1)]
    return data, layers, *cut_blocks(frame_id, data, layers, PAYLOAD_BYTES)


def test_any_order_and_any_loss_give_the_deepest_whole_layers():
    rng = random.Random(0)
    for frame_id in range(300):
        data, layers, blocks, owners = random_frame(rng, frame_id)
        for block, owner in zip(blocks[:-1], owners, strict=False):
            assert len(block.payload) == PAYLOAD_BYTES[layers[owner].mcs]
        lost = rng.randrange(len(blocks) + 1)
        arriving = [block for block in blocks * 2 if block.number != lost]
        rng.shuffle(arriving)
        box = Reassembler()
        for block in arriving:
            box.add(TransportBlock.from_bytes(block.to_bytes()))
        in_order_bytes = sum(len(block.payload) for block in blocks[:lost])
        whole = [layer.end_bytes for layer in layers if layer.end_bytes <= in_order_bytes]
        assert box.held(frame_id) == WholeLayers(len(whole), lost == len(blocks))
        assert box.close(frame_id) == data[: max(whole, default=0)]


def test_a_closed_frame_stays_closed():
    box, block = Reassembler(), TransportBlock(5, 0, 2, 1, 2, b"abc")
    assert box.add(block) == WholeLayers(1, False)
    assert box.close(5) == b"ab"
    assert not box.wants(block._replace(number=1))
    assert box.add(block) == WholeLayers()


@pytest.mark.parametrize(
    "change", [{"total": 3}, {"whole_bytes": 99}, {"whole_bytes": 1}, {"depth": 1}, {"depth": 0}]
)
def test_a_block_that_contradicts_its_frame_ends_it(change):
    box = Reassembler()
    box.add(TransportBlock(5, 0, 2, 1, 2, b"abc"))
    with pytest.raises(BlockError):
        box.add(TransportBlock(5, 1, 2, 2, 6, b"def")._replace(**change))
    assert (box.close(5), box.stored_bytes) == (b"", 0)


def damaged(rng, raw):
    kind = rng.randrange(8)
    if kind == 0:
        return rng.randbytes(rng.randrange(40))
    if kind == 1:
        return raw[: rng.randrange(len(raw))]
    if kind == 2:
        position = rng.randrange(13)
        return raw[:position] + rng.randbytes(1) + raw[position + 1 :]
    return raw + bytes(rng.randrange(5000)) if kind == 3 else raw


def test_fuzz():
    """ROADCAST_FUZZ_INPUTS=1000000 runs the long version."""
    rng, limit_bytes = random.Random(1), 30_000
    box, inputs, refused, pictures, frame_id = Reassembler(8, limit_bytes), 0, 0, 0, 0
    while inputs < FUZZ_INPUTS:
        frame_id += 1
        data, layers, blocks, _ = random_frame(rng, frame_id)
        hostile = rng.random() < 0.7
        for block in rng.sample(blocks, len(blocks)):
            inputs += 1
            try:
                box.add(TransportBlock.from_bytes(damaged(rng, block.to_bytes())) if hostile else block)
            except BlockError:
                refused += 1
            assert 0 <= box.stored_bytes <= limit_bytes
        if rng.random() < 0.5:
            depth, stream = box.held(frame_id).depth, box.close(frame_id)
            assert bool(depth) == bool(stream)
            if not hostile and depth:
                pictures += 1
                assert stream == data[: layers[depth - 1].end_bytes]
    assert refused > inputs / 20
    assert pictures > frame_id / 10
