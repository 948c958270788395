"""The peer: x265 over RTP multicast, with Reed-Solomon parity for each frame, as wfb-ng sends video.

It has no feedback, so its packets' fate is computed on the channel's model. It is given the best settings
that a search finds for each channel, on the very frames that it is scored on.
"""

import json
import math
from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

from roadcast.bench.link.agents import for_detector
from roadcast.bench.link.agreement import Scorer, digest
from roadcast.bench.link.cases import DEADLINE_MS, FPS, WARM_UP_FRAMES, Case
from roadcast.evaluation.cache import Cache
from roadcast.evaluation.x265 import X265Decoder, X265Encoder, enlarge, shrink
from roadcast.media.pictures import Rgb
from roadcast.protocol.channel import Channel

_CODING_MS = 16.0
_HEADER_BYTES, _SRTP_TAG_BYTES = 28 + 12 + 4, 10
"""IP and UDP, RTP, and a shard's place in its frame."""
_BUFFER_S = 0.15
"""Of the encoder's rate control: the longest frame then just meets the deadline."""
_RATE_STEP = 2**0.25
_KEY_INTERVALS = (3, 5, 10, 20, 40)
_PACKET_BYTES, _PARITY_SHARES = (200, 300, 450, 700, 1200), (0.15, 0.25, 0.35, 0.5, 0.75, 1.0)
_SEARCH_RECEIVERS, _SCORED_RECEIVERS = 32, 48
"""Independent draws of the losses. PeerSettings are chosen on the first, and scored on the second."""


class PeerSettings(NamedTuple):
    kbps: int
    key_interval: int
    packet_bytes: int
    parity_share: float


class PeerResult(NamedTuple):
    agreement: float
    on_time: float
    settings: PeerSettings


class X265Peer:
    def __init__(
        self, frames: Sequence[Rgb], playlist: Sequence[int], scorer: Scorer, results: Cache
    ) -> None:
        self._frames, self._playlist, self._scorer, self._results = frames, playlist, scorer, results
        self._key = f"x265 peer {_BUFFER_S} {scorer.key} {[digest(each) for each in frames]} {playlist}"
        self._coded = cache(self._coded_once)
        self.best = cache(self._best)

    def _best(self, case: Case) -> PeerResult:
        """Climbs through bit rates and key intervals, which are slow to try, with every packing of each."""

        @cache
        def packed(step: int, interval: int) -> PeerResult:
            coding = round(150 * _RATE_STEP**step), _KEY_INTERVALS[interval]
            tried = (PeerSettings(*coding, *packing) for packing in product(_PACKET_BYTES, _PARITY_SHARES))
            return max(self._play(case, each, _SEARCH_RECEIVERS, seed=1) for each in tried)

        here = round(math.log(0.6 * (1 - case.loss) * min(case.kbps, 10_000) / 150, _RATE_STEP)), 2
        while True:
            step, interval = here
            near = [
                here,
                (step - 1, interval),
                (step + 1, interval),
                (step, interval - 1),
                (step, interval + 1),
            ]
            here = max(
                (each for each in near if 0 <= each[1] < len(_KEY_INTERVALS)),
                key=lambda each: packed(*each)[0],
            )
            if here == (step, interval):
                return self._play(case, packed(*here).settings, _SCORED_RECEIVERS, seed=2)

    def _play(self, case: Case, settings: PeerSettings, receivers: int, seed: int) -> PeerResult:
        channel, coded = Channel(case.channel(), seed), self._coded(settings.kbps, settings.key_interval)
        header_bytes = _HEADER_BYTES + _SRTP_TAG_BYTES * case.tls
        pictures: list[list[tuple[float, int]]] = [[] for _ in range(receivers)]
        for number, (size, _) in enumerate(coded):
            needed = max(math.ceil(size / settings.packet_bytes), 1)
            count, sent_ms = (
                needed + math.ceil(needed * settings.parity_share),
                1000 * number / FPS + _CODING_MS,
            )
            carried = [channel.carry(math.ceil(size / needed) + header_bytes, sent_ms) for _ in range(count)]
            for receiver, shown in enumerate(pictures):
                heard = [ms for ms in carried if ms is not None and not channel.loses(receiver)]
                decodable = number % settings.key_interval == 0 or (shown and shown[-1][1] == number - 1)
                if len(heard) >= needed and decodable:
                    shown.append((heard[needed - 1], number))

        held: list[tuple[int, bytes | None]] = []
        on_time = 0
        for shown in pictures:
            place = -1
            for number in range(WARM_UP_FRAMES, len(coded)):
                while place + 1 < len(shown) and shown[place + 1][1] <= number:
                    if shown[place + 1][0] > 1000 * number / FPS + DEADLINE_MS:
                        break
                    place += 1
                held.append((self._playlist[number], coded[shown[place][1]][1] if place >= 0 else None))
                on_time += place >= 0 and shown[place][1] == number
        return PeerResult(self._scorer.agreement(held) or 0.0, on_time / len(held), settings)

    def _coded_once(self, kbps: int, key_interval: int) -> list[tuple[int, bytes]]:
        """Each frame's size, and what the detector finds in its picture."""

        def code() -> bytes:
            height, width = self._frames[0].shape[:2]
            half = (width + 1) // 2, (height + 1) // 2
            rate = f"bitrate={kbps}:vbv-maxrate={kbps}:vbv-bufsize={max(round(kbps * _BUFFER_S), 1)}"
            parameters = (
                f"{rate}:keyint={key_interval}:min-keyint={key_interval}:psy-rd=0:aq-mode=0:scenecut=0"
            )
            encoder, decoder, coded = X265Encoder(*half, "zerolatency", parameters), X265Decoder(), []
            for number, index in enumerate(self._playlist):
                data = encoder.encode(shrink(self._frames[index]))
                picture, scored = decoder.decode(data, *half), number >= WARM_UP_FRAMES - 3
                found = self._scorer.detect(for_detector(enlarge(picture, width, height))) if scored else b""
                coded.append((len(data), found.hex()))
            return json.dumps(coded).encode()

        frames = json.loads(self._results.get(f"{self._key} {kbps} {key_interval}", code))
        return [(size, bytes.fromhex(found)) for size, found in frames]
