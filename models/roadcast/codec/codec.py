"""Pictures to bytes and back."""

import math
import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from roadcast.codec import picture
from roadcast.codec.budget import layer_bytes
from roadcast.codec.focus import Focus, find_road_users, given_importance, to_levels
from roadcast.codec.grids import Grid, code_grid
from roadcast.codec.layers import LEAST_STREAM_BYTES, first_coder, read_layers, write_layers
from roadcast.codec.model import IMPORTANCE_FILE, Variant, depth_name, read_variants
from roadcast.codec.picture import CELL, Rgb
from roadcast.codec.profile import SHIPPED_MODEL, Profile, read_profile
from roadcast.codec.quantizer import FOCUS_LEVELS, Run
from roadcast.codec.rangecoder import Coder
from roadcast.codec.runtime import Provider, Session, check_runtime, open_session
from roadcast.codec.search import Floats
from roadcast.codec.stream import MAX_DEPTH, Header, Stream, StreamError, read_stream, write_stream

DEFAULT_DEPTH = 4


class Codec:
    """Keeps no state between calls, so threads may share one."""

    def __init__(self, model: Path, threads: int, provider: Provider) -> None:
        self.model, self._threads, self._provider = model, threads, provider
        self.variants = read_variants(model, threads, provider)

    @classmethod
    def load(
        cls, model: str | os.PathLike[str] | None = None, *, threads: int = 1, provider: Provider = "cpu"
    ) -> "Codec":
        """The shipped model, or a folder that `roadcast export` wrote."""
        check_runtime(threads, provider)
        return cls(SHIPPED_MODEL if model is None else Path(model), threads, provider)

    @property
    def layered(self) -> bool:
        """Whether the first layers of a stream are a stream of lower depth."""
        return any(variant.settings.depth is None for variant in self.variants.values())

    @property
    def depths(self) -> tuple[int, ...]:
        fixed = (variant.settings.depth or 0 for variant in self.variants.values())
        return tuple(range(1, MAX_DEPTH + 1) if self.layered else fixed)

    @cached_property
    def profile(self) -> Profile:
        return read_profile(self.model)

    def warm_up(self) -> None:
        """Open every network and load the compiled code, so that the first real call is as fast as the rest."""
        rgb = np.full((720, 1280, 3), 90, np.uint8)
        for depth in self.depths[:1] if self.layered else self.depths:
            for focus in (False, True):
                self.decode(self.encode(rgb, depth, focus=focus))

    def encode(
        self, rgb: Rgb, depth: int | None = None, *, max_bytes: int | None = None, focus: Focus = True
    ) -> bytes:
        """Code `rgb` to `depth` (4 unless told), or as deep as `max_bytes` allows; given both, both hold."""
        rgb = picture.checked(rgb)
        depth = deepest(depth, max_bytes)
        if not self.layered:
            return self._encode_fixed(rgb, depth, max_bytes)
        variant = self.layered_variant(focus)
        header = Header(
            variant.settings.model_id, rgb.shape[1], rgb.shape[0], picture.wants_half_size(*rgb.shape[:2])
        )
        working = picture.shrink(rgb, header.half_size)
        levels = self.levels(working, header, focus)
        coder = first_coder()
        if not write_levels(coder, levels, max_bytes):
            coder, levels = first_coder(), np.zeros_like(levels)
            write_levels(coder, levels, None)
        run = Run(variant.quantizer, levels, latents_of(variant.encoder, working))
        assert variant.settings.budget is not None
        budget, steps, size = variant.settings.budget, variant.quantizer.steps, layer_bytes(*rgb.shape[:2])
        targets = (budget.stream_bytes(steps, layer, size) for layer in range(1, depth + 1))
        return write_stream(header, write_layers(run, coder, targets, max_bytes))

    def _encode_fixed(self, rgb: Rgb, depth: int, max_bytes: int | None) -> bytes:
        if max_bytes is None and depth not in self.depths:
            raise ValueError(f"this model offers depths {', '.join(map(str, self.depths))}, not {depth}")
        for layers in [depth] if max_bytes is None else [d for d in self.depths[::-1] if d <= depth]:
            variant = self.variants[depth_name(layers)]
            header = Header(variant.settings.model_id, rgb.shape[1], rgb.shape[0])
            coder, levels = first_coder(), blank_levels(header)
            write_levels(coder, levels, None)
            run = Run(variant.quantizer, levels, latents_of(variant.encoder, rgb))
            data = write_stream(header, write_layers(run, coder, [None] * layers, None))
            if max_bytes is None or len(data) <= max_bytes:
                return data
        raise ValueError(f"no depth of this model fits this picture into {max_bytes} bytes")

    def decode(self, data: bytes, depth: int | None = None) -> Rgb:
        """The picture in the whole layers of `data`, or in the first `depth` of them."""
        stream = read_stream(data, None if depth is None else deepest(depth, None))
        variant, run = self._read(stream)
        return picture_of(variant, run.tokens.values, run.hints(), stream.header)

    def importance(self, rgb: Rgb) -> Floats:
        """Where the encoder sees road users, from 0 to 1, on a coarse grid over the picture."""
        rgb = picture.checked(rgb)
        working = picture.shrink(rgb, picture.wants_half_size(*rgb.shape[:2]))
        return find_road_users(self._importance_network, working)[
            : math.ceil(working.shape[0] / CELL), : math.ceil(working.shape[1] / CELL)
        ]

    def fixed_length_bytes(self, data: bytes) -> int:
        """The size of the stream's indices without NAC. Where tokens are skipped, each also names its token."""
        variant, run = self._read(read_stream(data))
        bits = (variant.quantizer.alphabet - 1).bit_length()
        if variant.quantizer.skips:
            bits += (len(run.tokens.values) - 1).bit_length()
        return math.ceil(run.takes * bits / 8)

    def layered_variant(self, focus: Focus) -> Variant:
        preferred = ("even", "focus") if is_off(focus) else ("focus", "even")
        return next(self.variants[name] for name in preferred if name in self.variants)

    def variant_for(self, header: Header) -> Variant:
        """A model of the user's own still reads what the shipped one wrote."""
        for variant in self._readable_variants():
            if variant.settings.model_id == header.model_id:
                return variant
        raise StreamError(f"the stream needs model {header.model_id}, which is not the one loaded")

    def levels(self, working: Rgb, header: Header, focus: Focus) -> Grid:
        blank = blank_levels(header)
        if is_off(focus):
            return blank
        if isinstance(focus, bool | np.bool_):
            return to_levels(find_road_users(self._importance_network, working))
        cell = CELL * (1 + header.half_size)
        return to_levels(
            given_importance(focus, header.height, header.width, cell, (len(blank), blank.shape[1]))
        )

    def _readable_variants(self) -> Iterator[Variant]:
        yield from self.variants.values()
        yield from self._shipped.values()

    def _read(self, stream: Stream) -> tuple[Variant, Run]:
        if stream.header.predicted:
            raise StreamError("the stream is a predicted frame: it needs a video decoder and earlier frames")
        variant = self.variant_for(stream.header)
        if variant.settings.depth not in (None, stream.depth):
            raise StreamError(
                f"this model is not layered: it needs {variant.settings.depth} layers, not {stream.depth}"
            )
        *_, run = read_layers(
            stream.payloads, lambda coder: Run(variant.quantizer, read_levels(coder, stream.header))
        )
        return variant, run

    @cached_property
    def _importance_network(self) -> Session:
        folder = self.model if (self.model / IMPORTANCE_FILE).exists() else SHIPPED_MODEL
        return open_session(folder / IMPORTANCE_FILE, threads=self._threads, provider=self._provider)

    @cached_property
    def _shipped(self) -> dict[str, Variant]:
        return (
            self.variants
            if self.model == SHIPPED_MODEL
            else read_variants(SHIPPED_MODEL, self._threads, self._provider)
        )


def deepest(depth: int | None, max_bytes: int | None) -> int:
    """Check the caller's limits, and give the last layer that they allow."""
    if max_bytes is not None and not (_is_whole(max_bytes) and max_bytes >= LEAST_STREAM_BYTES):
        raise ValueError(
            f"max_bytes must be a whole number of at least {LEAST_STREAM_BYTES}, not {max_bytes!r}"
        )
    if depth is None:
        return DEFAULT_DEPTH if max_bytes is None else MAX_DEPTH
    if not (_is_whole(depth) and 1 <= depth <= MAX_DEPTH):
        raise ValueError(f"depth must be a whole number from 1 to {MAX_DEPTH}, not {depth!r}")
    return int(depth)


def _is_whole(number: object) -> bool:
    return isinstance(number, int | np.integer) and not isinstance(number, bool)


def is_off(focus: Focus) -> bool:
    return isinstance(focus, bool | np.bool_) and not focus


def blank_levels(header: Header) -> Grid:
    height, width = picture.padded_size(*picture.working_size(header.height, header.width, header.half_size))
    return np.zeros((height // CELL, width // CELL), np.uint8)


def write_levels(coder: Coder, levels: Grid, max_bytes: int | None) -> bool:
    """False if the map would take over a quarter of `max_bytes`."""
    code_grid(coder, np.array([[levels.any()]], np.uint8), 2)
    if levels.any():
        code_grid(coder, levels, FOCUS_LEVELS)
    return max_bytes is None or coder.state[2] <= max_bytes // 4


def read_levels(coder: Coder, header: Header) -> Grid:
    levels, present = blank_levels(header), np.zeros((1, 1), np.uint8)
    code_grid(coder, present, 2)
    if present.any():
        code_grid(coder, levels, FOCUS_LEVELS)
    return levels


def latents_of(encoder: Session, working: Rgb) -> Floats:
    latents: Floats = encoder.run(None, {"picture": picture.pad(working)[None]})[0][0]
    return latents


def picture_of(variant: Variant, values: Floats, hints: Floats, header: Header) -> Rgb:
    padded = variant.decoder.run(None, {"tokens": values[None], "hints": hints[None]})[0][0]
    return picture.restore(padded, header.height, header.width, header.half_size)
