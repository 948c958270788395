"""A `depth-NN` variant: float32 networks and the paper's n-gram, which has a row for every context."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from roadcast.codec.entropy import rvq_coder
from roadcast.codec.entropy.ngram import frequencies
from roadcast.codec.entropy.quantizer import Quantizer, RvqCoding
from roadcast.codec.entropy.range_coder import Coder
from roadcast.codec.model import QUANTIZER_FILE, write_settings
from roadcast.codec.picture import CELL, Rgb, pad
from roadcast.codec.transform.graphs import Transform
from roadcast.training.codebooks import Codebooks
from roadcast.training.graphs import whole_graphs, write_graphs
from roadcast.training.networks import Autoencoder


def write_fixed_depth(
    folder: Path,
    autoencoder: Autoencoder,
    codebooks: Codebooks,
    pictures: Iterable[Rgb],
    order: int,
    smoothing: float,
) -> None:
    folder.mkdir()
    write_graphs(folder, *whole_graphs(autoencoder))
    transform, quantizer = Transform(folder), Quantizer.from_bytes(codebooks.quantizer.to_bytes())
    depth, alphabet = len(quantizer.steps), quantizer.alphabet
    # As in the layered tables, order 3 adds a second 2-gram, on the index above.
    slots, contexts = max(order - 1, 1), 1 if order == 1 else alphabet + 1
    rows = np.arange(slots)[:, None] * contexts + np.arange(alphabet + 1) % contexts
    counts = np.zeros((slots * contexts, alphabet))
    for padded in map(pad, pictures):
        latents = transform.latents(padded)
        levels = np.zeros((padded.shape[0] // CELL, padded.shape[1] // CELL), np.uint8)
        coding = RvqCoding(quantizer, levels, latents, log_rows=depth * len(latents))
        coding.advance(Coder.writer(0), depth * len(latents))
        for slot in range(slots):
            np.add.at(
                counts,
                (
                    rows[slot, coding.log[:, rvq_coder.LOG_CONTEXTS + slot]],
                    coding.log[:, rvq_coder.LOG_INDEX],
                ),
                1,
            )
    fitted = replace(
        quantizer, index_rows=rows[None].astype(np.int32), index_frequencies=frequencies(counts + smoothing)
    )
    (folder / QUANTIZER_FILE).write_bytes(fitted.to_bytes())
    write_settings(folder, depth=depth)
