"""The peers: x265 over RTP multicast, without feedback and with it.

Each is given the best settings that a search finds for the channel, on the very frames that it is scored on.
"""

import json
import math
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

from roadcast.bench.link.agents import for_detector
from roadcast.bench.link.agreement import Scorer, digest
from roadcast.bench.link.cases import DEADLINE_MS, FPS, WARM_UP_FRAMES, Case
from roadcast.bench.link.rtp import Packing, RtpSession
from roadcast.evaluation.cache import Cache
from roadcast.evaluation.x265 import X265Decoder, X265Encoder, enlarge, shrink
from roadcast.media.pictures import Rgb

_BUFFER_S = 0.15
"""Of the encoder's rate control: the longest frame then just meets the deadline."""
_RATE_STEP = 2**0.25
_KEY_INTERVALS = (3, 5, 10, 20, 40)
_PACKET_BYTES = (200, 300, 450, 700, 1200)
_PARITY_SHARES, _PARITY_SHARES_WITH_REPAIR = (0.15, 0.25, 0.35, 0.5, 0.75, 1.0), (0.0, 0.15, 0.35)
_SEARCH_SEEDS, _SCORED_SEEDS = range(3), range(3, 15)
"""Each draws the losses of a whole group. Settings are chosen on the first, and scored on the second."""
_SAMPLE_PERIOD, _SAMPLED = 7, (0, 3)
"""The search runs the detector on these pictures of every seven. No key interval keeps step with seven."""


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
        self._key = f"x265 peer {_BUFFER_S} {[digest(each) for each in frames]} {playlist}"
        self._coded, self._found = cache(self._coded_once), cache(self._found_once)

    def best(self, case: Case, *, repair: bool) -> PeerResult:
        """With `repair`, lost packets are sent again on request, and only the first frame is a key frame.

        For a broadcast, waves of intra refresh take the place of key frames. That peer is flattered: after a
        loss it has a clean picture as soon as the next wave starts.
        """
        key = f"{self._key} {self._scorer.key} {case.name} {repair}"
        agreement, on_time, settings = json.loads(
            self._results.get(key, lambda: json.dumps(self._search(case, repair)).encode())
        )
        return PeerResult(agreement, on_time, PeerSettings(*settings))

    def _search(self, case: Case, repair: bool) -> PeerResult:
        """Climbs through bit rates and key intervals, which are slow to try, with every packing of each."""
        intervals: tuple[int, ...] = (len(self._playlist),) if repair else _KEY_INTERVALS
        intervals = tuple(each for each in intervals if each <= FPS or not case.broadcast)
        packings = list(product(_PACKET_BYTES, _PARITY_SHARES_WITH_REPAIR if repair else _PARITY_SHARES))

        @cache
        def packed(place: tuple[int, int]) -> PeerResult:
            coding = round(150 * _RATE_STEP ** place[0]), intervals[place[1]]
            return max(self._play(case, PeerSettings(*coding, *each), repair, True) for each in packings)

        first_kbps = 0.6 * (1 - case.loss) * min(case.kbps, 10_000)
        here = round(math.log(first_kbps / 150, _RATE_STEP)), len(intervals) // 2
        while True:
            near = [(here[0] + up, here[1] + on) for up, on in ((0, 0), (-1, 0), (1, 0), (0, -1), (0, 1))]
            best = max((each for each in near if 0 <= each[1] < len(intervals)), key=lambda x: packed(x)[0])
            if best == here:
                return self._play(case, packed(here).settings, repair, False)
            here = best

    def _play(self, case: Case, settings: PeerSettings, repair: bool, searching: bool) -> PeerResult:
        coding, packing = (*settings[:2], case.broadcast), Packing(*settings[2:], repair)
        sizes, found = list(map(len, self._coded(*coding))), self._found(*coding, searching)
        held: Counter[tuple[int, int]] = Counter()
        for seed in _SEARCH_SEEDS if searching else _SCORED_SEEDS:
            for whole_ms in RtpSession(case, packing, seed).whole_ms(sizes):
                newest = _newest_at_deadlines(whole_ms, settings.key_interval)
                held.update(list(enumerate(newest))[WARM_UP_FRAMES:])
        scored: Counter[tuple[int, bytes | None]] = Counter()
        for (number, shown), count in held.items():
            if (shown if shown >= 0 else number) in found:
                scored[self._playlist[number], found.get(shown)] += count
        on_time = sum(count for (number, shown), count in held.items() if shown == number) / held.total()
        return PeerResult(self._scorer.agreement(scored) or 0.0, on_time, settings)

    def _coded_once(self, kbps: int, key_interval: int, refresh: bool) -> list[bytes]:
        def code() -> bytes:
            rate = f"bitrate={kbps}:vbv-maxrate={kbps}:vbv-bufsize={max(round(kbps * _BUFFER_S), 1)}"
            keys = (
                f"keyint={key_interval}:min-keyint={key_interval}:scenecut=0" + ":intra-refresh=1" * refresh
            )
            half = shrink(self._frames[0]).shape[1::-1]
            encoder = X265Encoder(half[0], half[1], "zerolatency", f"{rate}:{keys}:psy-rd=0:aq-mode=0")
            coded = [encoder.encode(shrink(self._frames[index])).hex() for index in self._playlist]
            return json.dumps(coded).encode()

        coded = json.loads(
            self._results.get(f"{self._key} {kbps} {key_interval}" + " refresh" * refresh, code)
        )
        return list(map(bytes.fromhex, coded))

    def _found_once(self, kbps: int, key_interval: int, refresh: bool, sampled: bool) -> dict[int, bytes]:
        """By place in the playlist, what the detector finds in the picture."""
        height, width = self._frames[0].shape[:2]
        decoder, found = X265Decoder(), {}
        for number, data in enumerate(self._coded(kbps, key_interval, refresh)):
            picture = decoder.decode(data, (width + 1) // 2, (height + 1) // 2)
            if not sampled or number % _SAMPLE_PERIOD in _SAMPLED:
                found[number] = self._scorer.detect(for_detector(enlarge(picture, width, height)))
        return found


def _newest_at_deadlines(whole_ms: Sequence[float], key_interval: int) -> list[int]:
    """For each frame, the newest that is shown by its deadline, or -1. A frame needs the one before it."""
    shown_ms: list[float] = []
    newest = [-1]
    for number, time_ms in enumerate(whole_ms):
        shown_ms.append(max(time_ms, shown_ms[-1]) if number % key_interval else time_ms)
        due_ms = 1000 * number / FPS + DEADLINE_MS
        newest.append(next((n for n in range(number, newest[-1], -1) if shown_ms[n] <= due_ms), newest[-1]))
    return newest[1:]
