"""Tells of certificates that are about to expire, in the log and the metrics, while a service runs."""

import asyncio
import logging
import math
from collections.abc import Sequence
from datetime import datetime, timezone

from prometheus_client import CollectorRegistry, Gauge

from roadcast.client.certificates import Validity
from roadcast.service.logs import event

_REMINDER_S = 24 * 3600.0


def export_expiry(certificates: Sequence[Validity], registry: CollectorRegistry) -> None:
    gauge = Gauge(
        "roadcast_certificate_expiry_timestamp_seconds",
        "When a certificate that the service uses expires; never, if it uses none.",
        ["file"],
        registry=registry,
    )
    ends_s = {str(each.file): each.ends.timestamp() for each in certificates}
    for file, end_s in (ends_s or {"": math.inf}).items():
        gauge.labels(file).set(end_s)


async def report_expiry(certificates: Sequence[Validity]) -> None:
    """Once a day, and at the moment that one expires. Until cancelled."""
    while True:
        for each in dict.fromkeys(certificates):
            if fault := each.fault():
                event("certificate expired", logging.ERROR, cause=fault)
            elif warning := each.warning():
                event("certificate expires soon", logging.WARNING, cause=warning)
        left_s = [(each.ends - datetime.now(timezone.utc)).total_seconds() + 1 for each in certificates]
        await asyncio.sleep(min([_REMINDER_S, *(each for each in left_s if each > 1)]))
