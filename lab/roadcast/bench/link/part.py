"""`roadcast bench link`: runs each case, and holds it against its target."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np

from roadcast.bench import namespaces
from roadcast.bench.inputs import ping_pong
from roadcast.bench.link import figures, network, services
from roadcast.bench.link.agents import for_detector
from roadcast.bench.link.agreement import Scorer
from roadcast.bench.link.cases import CASES, CLIP_FRAMES, FPS, WARM_UP_FRAMES, Case, parse_case, recorded
from roadcast.bench.link.figures import Pair
from roadcast.bench.link.peer import X265Peer
from roadcast.bench.link.services import RunRecord, RunSpec
from roadcast.bench.results import Check, Result, Row
from roadcast.bench.setup import Setup
from roadcast.cache.folders import cache_folder
from roadcast.evaluation.cache import Cache
from roadcast.evaluation.measures import psnr_db

_STEP_FRAMES = 80
"""At each rate."""
_HEADLINE, _PEERS_KBPS = CASES["200"], 600
_ALL_ON_TIME = (_HEADLINE, CASES["300"], CASES["one"], CASES["clean"])
_MOST_UPLINK, _MOST_RECEIVER_MB = 15, 400


def link(setup: Setup) -> Result:
    if reason := network.unavailable_reason():
        raise OSError(f"cannot build the channel: {reason}")
    cases = {name: parse_case(name) for name in setup.cases} | {
        path.name: recorded(path) for path in setup.traces
    }
    if any(case.vanishings or (case.joins and case.tls) for case in cases.values()):
        raise ValueError("vanishings, and joins with TLS, run only on the simulated clock")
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
        originals = list(map(for_detector, frames))
        for name, case in cases.items():
            playlist = (*warm_up, *((*third, *third[::-1], *third) if case.step_kbps else drive))
            trace = namespaces.run_isolated(
                services.run, RunSpec(case, path, playlist, setup.model, setup.seed)
            )
            pairs = figures.pairs_of(case, trace)
            held = Counter(
                (playlist[each.number], each.held and scorer.detect(each.held.picture))
                for each in pairs
                if scorer
            )
            agreement = scorer.agreement(held) if scorer and not case.step_kbps else None
            row: Row = {"case": name, "agreement": agreement} | figures.summary(case, trace, pairs)
            shown = [(originals[playlist[each.number]], each.held.picture) for each in pairs if each.held]
            row["psnr_db"] = fmean(psnr_db(*each) for each in shown) if shown else None
            checks = _checks(case, trace, pairs, row)
            if case.senders == 1 and not (case.step_kbps or case.trace or case in _ALL_ON_TIME[2:]):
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
    wider_kbps = [2 * case.kbps] if case.broadcast else [_PEERS_KBPS] * (case == _HEADLINE)
    for kbps in (case.kbps, *wider_kbps):
        for repair, which in ((False, "peer"), (True, "peer_with_repair"))[: 2 - case.broadcast]:
            best = peer.best(replace(case, kbps=kbps), repair=repair)
            row.setdefault(which, best.agreement)
            (coded_kbps, key_interval, buffer_s), (packet_bytes, parity_share, _) = best.coding, best.packing
            detail = f"x265 at {coded_kbps} kbit/s with a buffer of {buffer_s} s, "
            detail += f"a refresh every {key_interval} frames, packets of {packet_bytes} bytes, "
            detail += f"{parity_share:.0%} parity: {best.on_time:.1%} on time"
            what = f"live agreement, against the {which.replace('_', ' ')} at {kbps:g} kbit/s"
            checks.append(Check(what, agreement, at_least=best.agreement, detail=detail))
    return checks


def _checks(case: Case, trace: RunRecord, pairs: Sequence[Pair], row: Row) -> list[Check]:
    checks = []
    troubled = case.grant_ms or case.beacon_ms or case.odd or case.visited
    if (
        least := 99
        if case in _ALL_ON_TIME
        else 97
        if troubled
        else 95
        if case.ration_ms or case.broadcast
        else 0
    ):
        checks.append(
            Check("on time", 100 * figures.on_time(pairs), "%", at_least=least, detail=f"of {len(pairs)}")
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
