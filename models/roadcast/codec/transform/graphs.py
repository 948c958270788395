"""A variant's encoder and decoder. They take a picture in bytes, or a residual in 128ths of a level."""

from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.picture import ALIGNMENT, CELL, FIXED_POINT_SCALE
from roadcast.codec.transform.patches import DIMENSIONS, PATCH, PatchTransform
from roadcast.codec.workers import ALONE, Workers
from roadcast.inference.sessions import Provider, Session, open_session

ENCODER_FILE = "encoder.onnx"
DECODER_FILE = "decoder.onnx"
PATCHES_FILE = "patches.npz"
GREY = 128
"""A picture is transformed as its difference from this."""

Feed = dict[str, NDArray[Any]]


class Transform:
    """Graphs that go all the way between pixels and tokens. Each is opened when it is first needed."""

    def __init__(self, folder: Path, workers: Workers = ALONE, provider: Provider = "cpu") -> None:
        self._folder, self._workers, self._provider = folder, workers, provider

    def latents(self, padded: NDArray[Any]) -> Floats:
        values = padded if padded.dtype == np.uint8 else padded / np.float32(FIXED_POINT_SCALE)
        latents: Floats = self._encoder.run(None, {"picture": values[None]})[0][0]
        return latents

    def pixels(self, tokens: Floats, hints: Floats) -> NDArray[Any]:
        padded: NDArray[Any] = self._decoder.run(None, {"tokens": tokens[None], "hints": hints[None]})[0][0]
        if padded.dtype == np.uint8:
            return padded
        return np.asarray(cv2.addWeighted(padded, FIXED_POINT_SCALE, padded, 0, 0, dtype=cv2.CV_16S))

    @cached_property
    def _encoder(self) -> Session:
        return self._open(ENCODER_FILE)

    @cached_property
    def _decoder(self) -> Session:
        return self._open(DECODER_FILE)

    def _open(self, name: str) -> Session:
        return open_session(self._folder / name, threads=self._workers.threads, provider=self._provider)


class SplitTransform(Transform):
    """Graphs that leave the finest level to a `PatchTransform`.

    Those for pictures hold networks, which also read that level's band and correct its result.
    """

    @cached_property
    def _patches(self) -> PatchTransform:
        return PatchTransform.load(self._folder / PATCHES_FILE)

    @property
    def _has_networks(self) -> bool:
        return self._patches.whitening.size > 0

    def latents(self, padded: NDArray[Any]) -> Floats:
        latents, band, feed = self.encoder_feed(padded)
        coarser, *corrections = self._encoder.run(None, feed)
        latents[: coarser.shape[1]] = coarser[0]
        for correction in corrections:
            band += correction.reshape(*band.shape[1:3], -1, DIMENSIONS).transpose(2, 0, 1, 3)
        return latents

    def pixels(self, tokens: Floats, hints: Floats) -> NDArray[Any]:
        band, feed = self.decoder_feed(tokens, hints)
        coarse, *corrections = (output[0] for output in self._decoder.run(None, feed))
        if not corrections:
            return self._patches.synthesise(coarse, band, None, FIXED_POINT_SCALE, self._workers)
        samples = self._patches.synthesise(coarse, band, corrections[0], 1, self._workers)
        return np.asarray(cv2.addWeighted(samples, 1, samples, 0, GREY, dtype=cv2.CV_8U))

    def encoder_feed(self, padded: NDArray[Any]) -> tuple[Floats, Floats, Feed]:
        """Latents of which only the band is filled in; that band; and the encoder graph's inputs."""
        rows, columns = _patch_grid(*padded.shape[:2])
        coarser = sum(rows * columns * PATCH**2 // stride**2 for stride in self._patches.strides.tolist())
        latents = np.empty((coarser + self._patches.planes * rows * columns, DIMENSIONS), np.float32)
        band = latents[coarser:].reshape(-1, rows, columns, DIMENSIONS)
        if self._has_networks:
            coarse = self._patches.analyse(np.subtract(padded, GREY, dtype=np.int16), 1, band, self._workers)
        else:
            coarse = self._patches.analyse(padded, FIXED_POINT_SCALE, band, self._workers)
        return latents, band, {"coarse": coarse[None]} | self._view(band)

    def decoder_feed(self, tokens: Floats, hints: Floats) -> tuple[Floats, Feed]:
        """The band, and the decoder graph's inputs."""
        rows, columns = _patch_grid(CELL * hints.shape[1], CELL * hints.shape[2])
        coarser = len(tokens) - self._patches.planes * rows * columns
        band = tokens[coarser:].reshape(-1, rows, columns, DIMENSIONS)
        return band, {"tokens": tokens[None, :coarser], "hints": hints[None]} | self._view(band)

    def _view(self, band: Floats) -> Feed:
        return {"band": self._patches.view(band)[None]} if self._has_networks else {}


def _patch_grid(height: int, width: int) -> tuple[int, int]:
    if height % ALIGNMENT or width % ALIGNMENT:  # the kernels would run past the ends of its rows
        raise ValueError(f"a {width}x{height} picture is not padded to multiples of {ALIGNMENT}")
    return height // PATCH, width // PATCH


def open_transform(folder: Path, workers: Workers, provider: Provider) -> Transform:
    return (SplitTransform if (folder / PATCHES_FILE).exists() else Transform)(folder, workers, provider)
