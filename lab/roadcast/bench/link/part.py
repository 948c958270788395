"""`roadcast bench link`: runs each case, and holds it against its target."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from roadcast.bench import namespaces
from roadcast.bench.inputs import ping_pong
from roadcast.bench.link import figures, network, services
from roadcast.bench.link.agreement import Scorer
from roadcast.bench.link.cases import CASES, CLIP_FRAMES, FPS, WARM_UP_FRAMES, Case, parse_case
from roadcast.bench.link.figures import Pair
from roadcast.bench.link.peer import X265Peer
from roadcast.bench.link.services import RunRecord, RunSpec
from roadcast.bench.results import Check, Result, Row
from roadcast.bench.setup import Setup
from roadcast.cache.folders import cache_folder
from roadcast.evaluation.cache import Cache

_STEP_FRAMES = 80
"""At each rate."""
_HALF_THE_LINK = CASES["300"]
_ALL_ON_TIME = (CASES["300"], CASES["one"], CASES["clean"])
_MOST_UPLINK, _MOST_RECEIVER_MB = 15, 400


def link(setup: Setup) -> Result:
    if reason := network.unavailable_reason():
        raise OSError(f"cannot build the channel: {reason}")
    frames = [rgb for clip in setup.inputs.videos(setup.size, CLIP_FRAMES) for rgb in clip]
    count = max(round(setup.duration_s * FPS), FPS) if setup.duration_s else len(frames)
    # The warm-up runs backwards into the first frame.
    warm_up = [ping_pong(range(min(len(frames), CLIP_FRAMES)), back) for back in range(WARM_UP_FRAMES, 0, -1)]
    drive = [number % len(frames) for number in range(count)]
    third = drive[:_STEP_FRAMES]
    result = Result()
    with TemporaryDirectory() as folder, closing(Cache(cache_folder() / "bench")) as results:
        np.save(path := Path(folder, "frames.npy"), frames)
        scorer = Scorer(setup.detector, frames, results) if setup.detector else None
        peer = X265Peer(frames, (*warm_up, *drive), scorer, results) if scorer and setup.peer else None
        for name in setup.cases:
            case = parse_case(name)
            playlist = (*warm_up, *((*third, *third[::-1], *third) if case.step_kbps else drive))
            trace = namespaces.run_isolated(
                services.run, RunSpec(case, path, playlist, setup.model, setup.seed)
            )
            pairs = figures.pairs_of(case, trace)
            held = (
                (playlist[each.number], each.held and scorer.detect(each.held.picture))
                for each in pairs
                if scorer
            )
            compared = case.senders == 1 and not case.step_kbps and case not in _ALL_ON_TIME[1:]
            agreement = scorer.agreement(held) if scorer and not case.step_kbps else None
            row: Row = {"case": name, "agreement": agreement} | figures.summary(case, trace, pairs)
            checks = _checks(case, trace, pairs, row)
            if compared:
                checks = _against_peer(case, agreement, peer, row) + checks
            result.rows.append(row)
            result.checks.extend(replace(check, what=f"{name}: {check.what}") for check in checks)
    return result


def _against_peer(case: Case, agreement: float | None, peer: X265Peer | None, row: Row) -> list[Check]:
    if peer is None or agreement is None:
        return [
            Check("live agreement", agreement, detail="the peer needs --detector, and clips with vehicles")
        ]
    checks = []
    for channel in (case, replace(case, kbps=2 * case.kbps))[: 1 + (case == _HALF_THE_LINK)]:
        best = peer.best(channel)
        if channel == case:
            row["peer"], row["peer_on_time"] = best.agreement, best.on_time
        kbps, key_interval, packet_bytes, parity_share = best.settings
        detail = f"x265 at {kbps} kbit/s, a key frame in {key_interval}, "
        detail += f"packets of {packet_bytes} bytes, {parity_share:.0%} parity"
        what = f"live agreement, against the peer at {channel.kbps:g} kbit/s"
        checks.append(Check(what, agreement, at_least=best.agreement, detail=detail))
    return checks


def _checks(case: Case, trace: RunRecord, pairs: Sequence[Pair], row: Row) -> list[Check]:
    checks = []
    if case in _ALL_ON_TIME:
        checks.append(
            Check("on time", 100 * figures.on_time(pairs), "%", at_least=99, detail=f"of {len(pairs)}")
        )
    if case.step_kbps:
        down_s, up_s = trace.steps_s
        checks += [
            Check(
                "on time again after the step down",
                figures.on_time_again_s(pairs, down_s, up_s),
                "s",
                at_most=1,
            ),
            Check(
                "nine tenths of the depth after the step up",
                figures.depth_back_s(pairs, up_s),
                "s",
                at_most=5,
            ),
        ]
    sizes = figures.bytes_by_host(trace)[0]
    for sender in range(case.senders) if case.senders > 1 else ():
        share = sizes[sender] / sum(sizes[each] for each in range(case.senders))
        its = [each for each in pairs if each.sender == sender]
        checks += [
            Check(f"sender {sender + 1} on time", 100 * figures.on_time(its), "%", at_least=95),
            Check(f"sender {sender + 1}'s bytes", 100 * share, "%", at_least=100 / (case.senders + 1)),
        ]
    return [
        *checks,
        Check("uplink", 100 * float(row["uplink"] or 0), "% of the channel", at_most=_MOST_UPLINK),
        Check("a receiver's memory", trace.receiver_mb, "MB", at_most=_MOST_RECEIVER_MB),
        Check("errors logged", len(trace.errors), at_most=0, detail="; ".join(trace.errors[:3])),
    ]
