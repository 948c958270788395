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

_BUFFERS_S = (0.15, 0.22, 0.3, 0.45)
"""Of the encoder's rate control. With the first, the longest frame just meets the deadline. A longer one
makes key frames late, and better."""
_RATE_STEP = 2**0.25
_KEY_INTERVALS = (3, 5, 10, 20, 40)
_PACKET_BYTES = (200, 300, 450, 700, 1200)
_PARITY_SHARES, _PARITY_SHARES_WITH_REPAIR = (0.15, 0.25, 0.35, 0.5, 0.75, 1.0), (0.0, 0.15, 0.35)
_MOVES = [(0, 0, 0), (-1, 0, 0), (1, 0, 0), (0, -1, 0), (0, 1, 0)]
_BUFFER_MOVES = [(0, 0, 1), (-1, 0, 1), (0, 0, -1)]
"""In rate, key interval and buffer. A longer buffer uses more of the rate, so the rate may fall with it."""
_SEARCH_SEEDS, _SCORED_SEEDS = range(3), range(3, 15)
"""Each draws the losses of a whole group. Settings are chosen on the first, and scored on the second."""
_SAMPLE_PERIOD, _SAMPLED = 7, (0, 3)
"""The search runs the detector on these pictures of every seven. No key interval keeps step with seven."""
_LEAST_ON_TIME = 0.75
"""A stream that freezes more shows too few of those pictures for their score to mean anything."""


class Coding(NamedTuple):
    kbps: int
    key_interval: int
    buffer_s: float


class PeerResult(NamedTuple):
    agreement: float
    on_time: float
    coding: Coding
    packing: Packing

    @property
    def merit(self) -> tuple[float, float]:
        return min(self.on_time, _LEAST_ON_TIME), self.agreement


class X265Peer:
    def __init__(
        self, frames: Sequence[Rgb], playlist: Sequence[int], scorer: Scorer, results: Cache
    ) -> None:
        self._frames, self._playlist, self._scorer, self._results = frames, playlist, scorer, results
        self._key = f"x265 peer {[digest(each) for each in frames]} {playlist}"
        self._coded, self._found = cache(self._coded_once), cache(self._found_once)

    def best(self, case: Case, *, repair: bool) -> PeerResult:
        """With `repair`, lost packets are sent again on request, and only the first frame is a key frame.

        For a broadcast, waves of intra refresh take the place of key frames. That peer is flattered: after a
        loss it has a clean picture as soon as the next wave starts.
        """
        key = f"{self._key} {self._scorer.key} {case.name} {repair} {_BUFFERS_S}"
        agreement, on_time, coding, packing = json.loads(
            self._results.get(key, lambda: json.dumps(self._search(case, repair)).encode())
        )
        return PeerResult(agreement, on_time, Coding(*coding), Packing(*packing))

    def _search(self, case: Case, repair: bool) -> PeerResult:
        """Climbs through the codings, which are slow to try, with every packing of each."""
        intervals: tuple[int, ...] = (len(self._playlist),) if repair else _KEY_INTERVALS
        intervals = tuple(each for each in intervals if each <= FPS or not case.broadcast)
        shares = _PARITY_SHARES_WITH_REPAIR if repair else _PARITY_SHARES
        packings = [Packing(*each, repair) for each in product(_PACKET_BYTES, shares)]

        @cache
        def packed(rate: int, interval: int, buffer: int) -> PeerResult:
            coding = Coding(round(150 * _RATE_STEP**rate), intervals[interval], _BUFFERS_S[buffer])
            played = (self._play(case, coding, each, searching=True) for each in packings)
            return max(played, key=lambda each: each.merit)

        first_kbps = 0.6 * (1 - case.loss) * min(case.kbps, 10_000)
        here = round(math.log(first_kbps / 150, _RATE_STEP)), len(intervals) // 2, 0
        for moves in (_MOVES, _MOVES + _BUFFER_MOVES):  # from the start, a long buffer can lead it astray
            last = None
            while here != last:
                near = ((here[0] + up, here[1] + on, here[2] + out) for up, on, out in moves)
                valid = (x for x in near if 0 <= x[1] < len(intervals) and 0 <= x[2] < len(_BUFFERS_S))
                last, here = here, max(valid, key=lambda each: packed(*each).merit)
        return self._play(case, packed(*here).coding, packed(*here).packing, searching=False)

    def _play(self, case: Case, coding: Coding, packing: Packing, *, searching: bool) -> PeerResult:
        sizes = list(map(len, self._coded(coding, case.broadcast)))
        found = self._found(coding, case.broadcast, searching)
        held: Counter[tuple[int, int]] = Counter()
        for seed in _SEARCH_SEEDS if searching else _SCORED_SEEDS:
            for whole_ms in RtpSession(case, packing, seed).whole_ms(sizes):
                newest = _newest_at_deadlines(whole_ms, coding.key_interval)
                held.update(list(enumerate(newest))[WARM_UP_FRAMES:])
        scored: Counter[tuple[int, bytes | None]] = Counter()
        for (number, shown), count in held.items():
            if (shown if shown >= 0 else number) in found:
                scored[self._playlist[number], found.get(shown)] += count
        on_time = sum(count for (number, shown), count in held.items() if shown == number) / held.total()
        return PeerResult(self._scorer.agreement(scored) or 0.0, on_time, coding, packing)

    def _coded_once(self, coding: Coding, refresh: bool) -> list[bytes]:
        def code() -> bytes:
            kbps, key_interval, buffer_s = coding
            rate = f"bitrate={kbps}:vbv-maxrate={kbps}:vbv-bufsize={max(round(kbps * buffer_s), 1)}"
            keys = (
                f"keyint={key_interval}:min-keyint={key_interval}:scenecut=0" + ":intra-refresh=1" * refresh
            )
            half = shrink(self._frames[0]).shape[1::-1]
            encoder = X265Encoder(half[0], half[1], "zerolatency", f"{rate}:{keys}:psy-rd=0:aq-mode=0")
            coded = [encoder.encode(shrink(self._frames[index])).hex() for index in self._playlist]
            return json.dumps(coded).encode()

        coded = json.loads(self._results.get(f"{self._key} {coding} {refresh}", code))
        return list(map(bytes.fromhex, coded))

    def _found_once(self, coding: Coding, refresh: bool, sampled: bool) -> dict[int, bytes]:
        """By place in the playlist, what the detector finds in the picture."""
        height, width = self._frames[0].shape[:2]
        decoder, found = X265Decoder(), {}
        for number, data in enumerate(self._coded(coding, refresh)):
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
