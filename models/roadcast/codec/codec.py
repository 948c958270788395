"""Pictures to bytes and back."""

import math
import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from roadcast.codec import detail, picture
from roadcast.codec.enlarging import restore
from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.entropy.layers import ONE_CODEWORD, deepest
from roadcast.codec.focus.importance import Focus
from roadcast.codec.frame import PreparedFrame
from roadcast.codec.inter.refresh import EMPTY_REFRESH
from roadcast.codec.inter.video import KEY_INTERVAL, VideoDecoder, VideoEncoder
from roadcast.codec.intra import still
from roadcast.codec.memory import check_memory
from roadcast.codec.model import DETAIL, VIDEO, VIDEO_FINE, Model
from roadcast.codec.picture import CELL, Rgb
from roadcast.codec.profile import SHIPPED_MODEL, Profile, read_profile
from roadcast.codec.stream import Header, StreamError, read_stream, write_stream
from roadcast.inference.sessions import Provider, check_runtime


class Codec:
    """Keeps no state between calls, so threads may share one."""

    def __init__(self, model: Model) -> None:
        self.model = model

    @classmethod
    def load(
        cls, model: str | os.PathLike[str] | None = None, *, threads: int = 1, provider: Provider = "cpu"
    ) -> "Codec":
        """The shipped model, or a folder that `roadcast export` wrote."""
        check_runtime(threads, provider)
        return cls(Model(SHIPPED_MODEL if model is None else Path(model), threads, provider))

    @property
    def layered(self) -> bool:
        """Whether the first layers of a stream are a stream of lower depth."""
        return self.model.layered

    @property
    def predicts(self) -> bool:
        """Whether a video encoder can predict; if not, all its frames are stills."""
        return self.model.layered

    @property
    def depths(self) -> tuple[int, ...]:
        return self.model.depths

    @property
    def readable_ids(self) -> frozenset[str]:
        """The models, as streams name them, whose streams it decodes."""
        return frozenset(variant.settings.model_id for variant in self.model.readable())

    @property
    def profile(self) -> Profile:
        return read_profile(self.model.folder)

    def warm_up(self) -> None:
        """Open every network and load the compiled code, so that no real call waits for them."""
        rgb = np.zeros((720, 1280, 3), np.uint8)
        rgb[::64] = rgb[:, ::64] = 200
        for depth in (2,) if self.layered else self.depths:
            for focus in (False, True):
                self._round_trips(rgb, depth, focus)
        self._round_trips(rgb[:128, :128], self.depths[-1], True)

    def _round_trips(self, rgb: Rgb, depth: int, focus: bool) -> None:
        """As a still, and if the model has those as predicted frames, which a newcomer joins."""
        encoder, decoder = self.video_encoder(), self.video_decoder()
        decoder.decode(encoder.encode(rgb, depth, focus=focus))
        newcomer = self.video_decoder()
        for welcome in (True, False) * self.predicts:
            newcomer.decode(encoder.encode(rgb, depth, focus=focus, welcome=welcome))

    def warm_up_decoding(self) -> None:
        """The same for a program that only decodes, and so need not hold the encoders."""
        decoder, reference = self.video_decoder(), None
        for variant in sorted(self.model.writing(), key=lambda each: each.folder.name):  # stills come first
            name = variant.folder.name
            if name == DETAIL:
                variant.warm_up_decoding()
                continue
            predicted = name in (VIDEO, VIDEO_FINE)
            header = Header(
                variant.settings.model_id,
                1280,
                720,
                self.layered,
                reference if predicted else None,
                alignment=self.model.alignment,
                has_spots=self.layered,
                has_tints=self.layered and not predicted,
            )
            data = write_stream(header, [ONE_CODEWORD] * (variant.settings.depth or 2))
            decoder.decode(data)
            reference = read_stream(data).checksums[-1]
        if self.layered:
            first = EMPTY_REFRESH + ONE_CODEWORD
            self.video_decoder().decode(
                write_stream(replace(header, welcome=True, has_refresh=True), [first])
            )

    def encode(
        self, rgb: Rgb, depth: int | None = None, *, max_bytes: int | None = None, focus: Focus = True
    ) -> bytes:
        """Code `rgb` to `depth` (4 unless told), or as deep as `max_bytes` allows; given both, both hold."""
        return self.video_encoder().encode_from(None, rgb, depth, max_bytes=max_bytes, focus=focus)

    def decode(self, data: bytes, depth: int | None = None) -> Rgb:
        """The picture in the whole layers of `data`, or in the first `depth` of them."""
        stream = read_stream(data, None if depth is None else deepest(depth))
        if stream.header.predicted:
            raise StreamError("the stream is a predicted frame: it needs a video decoder, and earlier frames")
        check_memory(self.model.variant_for(stream.header), stream, in_video=False)
        base = restore(still.decode(self.model, stream)[0], stream.header, self.model.workers)
        return detail.decode(self.model, stream, base)

    def video_encoder(self, key_interval: int = KEY_INTERVAL) -> VideoEncoder:
        return VideoEncoder(self.model, key_interval)

    def video_decoder(self) -> VideoDecoder:
        return VideoDecoder(self.model)

    def importance(self, rgb: Rgb) -> Floats:
        """Where the encoder would spend its bytes, from 0 to 1, on a coarse grid over the picture."""
        frame = PreparedFrame.checked(self.model, rgb, self.depths[0], None, True)
        size = picture.working_size(frame.header.height, frame.header.width, frame.header.half_size)
        return frame.importance(frame.road_users)[: math.ceil(size[0] / CELL), : math.ceil(size[1] / CELL)]

    def fixed_length_bytes(self, data: bytes) -> int:
        """A still's indices without NAC. Where tokens may be skipped, each index also names its token."""
        variant, coding, _ = still.read(self.model, read_stream(data))
        bits = (variant.quantizer.alphabet - 1).bit_length()
        if variant.quantizer.skips:
            bits += (len(coding.tokens.coded) - 1).bit_length()
        return math.ceil(coding.codeword_count * bits / 8)
