"""Tells of certificates that are about to expire, in the log and the metrics, while a service runs."""

import asyncio
import logging
import math
from collections.abc import Callable, Sequence
from contextlib import suppress

from prometheus_client import CollectorRegistry, Gauge

from roadcast.client.certificates import Validity
from roadcast.service.clocks import monotonic_ms
from roadcast.service.logs import event

_LOOK_S = 2.0
"""The files may be replaced at any time."""
_REMINDER_MS = 24 * 3_600_000


async def report_expiry(
    read: Callable[[], Sequence[Validity]], registry: CollectorRegistry | None = None
) -> None:
    """At each change, and then once a day. Until cancelled."""
    gauge = Gauge(
        "roadcast_certificate_expiry_timestamp_seconds",
        "When a certificate that the service uses expires; never, if it uses none.",
        ["file"],
        registry=registry,
    )
    told_ms: dict[str, float] = {}
    if not (certificates := read()):
        gauge.labels("").set(math.inf)
    while certificates:
        for each in certificates:
            gauge.labels(str(each.file)).set(each.ends.timestamp())
            cause = each.fault() or each.warning()
            if cause and monotonic_ms() - told_ms.get(cause, -math.inf) > _REMINDER_MS:
                told_ms[cause] = monotonic_ms()
                if each.fault():
                    event("certificate expired", logging.ERROR, cause=cause)
                else:
                    event("certificate expires soon", logging.WARNING, cause=cause)
        await asyncio.sleep(_LOOK_S)
        with suppress(ValueError, OSError):  # whatever reloads that file says why it is unusable
            certificates = read()
