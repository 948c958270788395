"""A whole group's end of the link, as arrays, for speed.

tests/protocol/test_simulator_agreement.py holds it equal to `ReceiverProtocol`, picture for picture.
"""

import numpy as np

from roadcast.cache.deferred import deferred
from roadcast.protocol.processing import decode_step
from roadcast.radio.arrival import Floats, Integers
from roadcast.radio.mcs import error_rate


@deferred
def receive_block(
    arrived_ms: Floats, sinr_db: Floats, draws: Floats, needed_db: float, fading_db: float, now_ms: float
) -> int:
    """Marks those that get this transmission of a block. Returns the first that still lacks it, or -1."""
    first_nack = -1
    for receiver in range(len(arrived_ms) - 1, -1, -1):
        if arrived_ms[receiver] > now_ms:
            if draws[receiver] < error_rate(sinr_db[receiver] - needed_db, fading_db):
                first_nack = receiver
            else:
                arrived_ms[receiver] = now_ms
    return first_nack


@deferred
def decode_frame(
    arrived_ms: Floats,
    whole_layers: Integers,
    deadline_ms: float,
    reserve_ms: Floats,
    decode_ms: Floats,
    decode_factors: Floats,
    numbers: Integers,
    busy_ms: Floats,
) -> tuple[Floats, Integers]:
    """When each receiver has its picture, and of how many layers.

    `arrived_ms` is blocks by receivers, and `numbers` gives each one's place in `busy_ms`.
    """
    blocks, receivers = arrived_ms.shape
    shown_ms, shown_layers = np.full(receivers, np.inf), np.zeros(receivers, np.int64)
    for receiver in range(receivers):
        now_ms, start_ms, layers = busy_ms[numbers[receiver]], np.inf, 0
        for block in range(blocks):
            now_ms = max(now_ms, arrived_ms[block, receiver])
            if now_ms > start_ms or now_ms == np.inf:
                break
            if whole_layers[block]:
                complete = block == blocks - 1
                layers, wait_ms = decode_step(whole_layers[block], complete, deadline_ms - now_ms, reserve_ms)
                start_ms = now_ms + wait_ms
        if layers:
            shown_ms[receiver] = start_ms + decode_ms[layers - 1] * decode_factors[receiver]
            busy_ms[numbers[receiver]], shown_layers[receiver] = shown_ms[receiver], layers
    return shown_ms, shown_layers
