"""A sender and a receiver across a lossy link that is cut, and comes back."""

import asyncio
import time
from dataclasses import dataclass, replace
from statistics import median

from roadcast.bench import lossy_veth, namespaces
from roadcast.bench.audit import Audit
from roadcast.bench.audited_run import AuditedRun
from roadcast.bench.processes import Service
from roadcast.bench.results import Check, Result, Row
from roadcast.bench.setup import Setup
from roadcast.service.tasks import alongside

_BETWEEN_S = 8.0
_RECEIVER = "car"
_STAGGER_S = 0.7
"""Each partition is this much longer than the last, to end at another point of the receiver's retries."""


@dataclass(frozen=True)
class Outage:
    cut_s: float
    back_s: float
    watched_s: float
    """The end of the time after it in which pictures count as following it."""


def partition(setup: Setup) -> Result:
    if reason := lossy_veth.unavailable_reason():
        raise OSError(f"cannot make network namespaces: {reason}")
    return namespaces.run_isolated(_isolated, replace(setup))


def _isolated(setup: Setup) -> Result:
    with lossy_veth.lossy_veth() as veth:
        return asyncio.run(_run(setup, veth))


def recovery(audit: Audit, outage: Outage) -> Row:
    """A picture is stale if its frame came over a second before the link did, and so had to be queued."""
    after = [
        (each.at_s, audit.published[each.frame].at_s)
        for each in audit.shown
        if outage.back_s <= each.at_s <= outage.watched_s and each.frame in audit.published
    ]
    fresh = [(seen_s, sent_s) for seen_s, sent_s in after if sent_s >= outage.back_s - 1]
    return {
        "partition_s": outage.back_s - outage.cut_s,
        "resumed_after_s": fresh[0][0] - outage.back_s if fresh else None,
        "first_age_ms": 1000 * (after[0][0] - after[0][1]) if after else None,
        "median_age_ms": 1000 * median(seen_s - sent_s for seen_s, sent_s in after) if after else None,
        "pictures": len(after),
        "stale": len(after) - len(fresh),
    }


async def _run(setup: Setup, veth: lossy_veth.LossyVeth) -> Result:
    audited, errors, outages = AuditedRun(setup), list[str](), list[Outage]()
    between_s = setup.duration_s or _BETWEEN_S
    sender = Service("sender", setup, errors, listen=f"{lossy_veth.SENDER_HOST}:0", insecure=True)
    veth.lose(setup.loss)
    async with sender:
        options = {"sender": sender.process.address, "listen": f"{lossy_veth.RECEIVER_HOST}:0"}
        receiver = Service(
            "receiver", setup, errors, veth.receiver_prefix, name=_RECEIVER, insecure=True, **options
        )
        async with receiver:
            await audited.follow_sender(sender)
            audited.follow_receiver(receiver, _RECEIVER)
            async with alongside(audited.play(sender)):
                await audited.until_shown(_RECEIVER)
                await asyncio.sleep(between_s)
                for number in range(setup.partitions):
                    await asyncio.to_thread(veth.lose, 1)
                    cut_s = time.monotonic()
                    await asyncio.sleep(setup.partition_s + number * _STAGGER_S)
                    back_s = time.monotonic()
                    await asyncio.to_thread(veth.lose, setup.loss)
                    await audited.until_shown(_RECEIVER)
                    await asyncio.sleep(between_s)
                    outages.append(Outage(cut_s, back_s, time.monotonic()))
                await audited.between_frames.acquire()
            await audited.stop(sender)
            await audited.stop(receiver)
    return _result(audited.audit, outages, veth.packets(), errors)


def _result(audit: Audit, outages: list[Outage], packets: dict[str, int], errors: list[str]) -> Result:
    rows = [recovery(audit, outage) for outage in outages]
    resumed_s = [row["resumed_after_s"] for row in rows]
    slowest_s = max(float(each if each is not None else "inf") for each in resumed_s)
    carried = packets["passed"] + packets["lost"]
    return Result(
        rows,
        [
            Check(
                "Packets lost while the link was up",
                100 * packets["lost"] / carried,
                "%",
                detail=f"of {carried:,}",
            ),
            Check("Packets lost to partitions", packets["cut"], at_least=1),
            Check("From the link's return to a fresh picture, at worst", slowest_s, "s", at_most=3),
            Check("Stale pictures after a partition", sum(int(row["stale"] or 0) for row in rows), at_most=0),
            *audit.picture_checks()[:2],
            *audit.account_checks()[:3],
            Check("Errors that a service logged", len(errors), at_most=0, detail="; ".join(errors[:3])),
        ],
    )
