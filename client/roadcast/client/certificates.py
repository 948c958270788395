"""When a certificate holds. TLS libraries check this, but tell the side at fault only "socket closed"."""

import re
import ssl
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path

EXPIRY_NOTICE = timedelta(days=30)
"""Warnings start this long before a certificate expires: enough for a fleet to pass through its depot."""

_PEM = re.compile(f"{ssl.PEM_HEADER}.*?{ssl.PEM_FOOTER}", re.DOTALL)
# X.509's Validity in DER is a sequence of two times, each a UTCTime or a GeneralizedTime (RFC 5280, 4.1.2.5).
# The standard library cannot read it from a file, and the SDK does not depend on `cryptography`.
_VALIDITY = re.compile(rb"\x30[\x1e\x20\x22]" + 2 * rb"(?:\x17\x0d|\x18\x0f)(\d{12}|\d{14})Z")


@dataclass(frozen=True)
class Validity:
    file: Path
    starts: datetime
    ends: datetime

    def fault(self) -> str | None:
        """Why the certificate does not hold now."""
        now = datetime.now(timezone.utc)
        if now > self.ends:
            return f"the certificate {self.file} expired on {_shown(self.ends)}: replace it"
        if now < self.starts:
            return (
                f"the certificate {self.file} is not valid until {_shown(self.starts)}, "
                f"and this machine's clock reads {_shown(now)}"
            )
        return None

    def warning(self) -> str | None:
        if timedelta() <= self.ends - datetime.now(timezone.utc) < EXPIRY_NOTICE:
            return f"the certificate {self.file} expires on {_shown(self.ends)}"
        return None


def validities(chain: Path | str | None, authorities: Path | str | None) -> list[Validity]:
    """One for each file that is given. A chain needs all of its certificates; of authorities, any may do."""
    found = []
    if chain:
        starts, ends = _periods(Path(chain))
        found.append(Validity(Path(chain), max(starts), min(ends)))
    if authorities:
        starts, ends = _periods(Path(authorities))
        found.append(Validity(Path(authorities), min(starts), max(ends)))
    return found


def _periods(file: Path) -> tuple[list[datetime], list[datetime]]:
    blocks = _PEM.findall(file.read_text("latin-1"))
    periods = [match for block in blocks if (match := _VALIDITY.search(ssl.PEM_cert_to_DER_cert(block)))]
    if not periods:
        raise ValueError(f"{file} holds no certificate in PEM form")
    return [_time(each[1]) for each in periods], [_time(each[2]) for each in periods]


def _time(digits: bytes) -> datetime:
    if len(digits) == 12:  # two-digit years run from 1950 to 2049
        digits = (b"19" if digits >= b"50" else b"20") + digits
    return datetime.strptime(digits.decode(), "%Y%m%d%H%M%S").replace(tzinfo=timezone.utc)


def _shown(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC"
