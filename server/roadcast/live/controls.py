"""The settings that the page's sliders change."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from roadcast.live.fleet import Fleet
from roadcast.radio.limits import MAX_FLOWS, check_deadline, check_range, check_sinr
from roadcast.transport.lossy import LossyLink

Value = float | Literal["restore"] | None
"""None leaves a setting as it is, and "restore" undoes what the sliders did to it."""
_MAX_KBPS = 1e6


@dataclass(frozen=True)
class Change:
    sinr_db: Value = None
    receiver: str | None = None
    """The address of the one whose SINR changes; all of them if None."""
    deadline_ms: Value = None
    flows: int | Literal["restore"] | None = None
    kbps: Value = None
    loss: Value = None

    def __post_init__(self) -> None:
        checks: dict[str, Callable[[float], None]] = {
            "sinr_db": check_sinr,
            "deadline_ms": check_deadline,
            "flows": lambda value: check_range("flows", value, 1, MAX_FLOWS),
            "kbps": lambda value: check_range("kbps", value, 1, _MAX_KBPS),
            "loss": lambda value: check_range("loss", value, 0, 1),
        }
        for name, check in checks.items():
            if (value := getattr(self, name)) not in (None, "restore"):
                if type(value) is not int and (name == "flows" or type(value) is not float):
                    raise ValueError(f"{name} must be a {'whole number' if name == 'flows' else 'number'}")
                check(value)


class Controls:
    def __init__(self, fleet: Fleet, channel: LossyLink | None = None) -> None:
        """With the demo's lossy `channel`, its rate and loss can be set too."""
        self._fleet, self._channel = fleet, channel
        self._first_channel = channel.settings if channel else None
        self._session: int | None = None
        self._first_deadline_ms: float | None = None
        """The deadline that the sender's `_session` had before a slider touched it."""
        self._moved: set[tuple[str, str]] = set()
        """Each setting that is not as it was, with its receiver's address if it has one."""
        self.were_used = False

    def describe(self) -> dict[str, Any]:
        """For the browser."""
        channel = self._channel and {name: getattr(self._channel.settings, name) for name in ("kbps", "loss")}
        return {"moved": sorted(self._moved), "channel": channel}

    async def apply(self, change: Change) -> None:
        receivers = []
        if change.sinr_db is not None:
            receivers = [
                each for each in await self._fleet.find_receivers() if change.receiver in (None, each)
            ]
            if not receivers:
                raise ValueError("receiver is not one of this page's")
        self._set_channel(change)
        self.were_used |= any(getattr(change, each.name) is not None for each in fields(change))
        settings = [self._set_sender(change), *(self._set_sinr(each, change.sinr_db) for each in receivers)]
        for error in await asyncio.gather(*settings, return_exceptions=True):
            if error:  # only now, so that a service that is away spoils nothing for the rest
                raise error

    def _set_channel(self, change: Change) -> None:
        for name in ("kbps", "loss"):
            if (value := getattr(change, name)) is not None:
                if self._channel is None:
                    raise ValueError(f"{name} is a setting of the demo's lossy link alone")
                self._note(name, value)
                value = getattr(self._first_channel, name) if value == "restore" else value
                self._channel.settings = replace(self._channel.settings, **{name: value})

    async def _set_sender(self, change: Change) -> None:
        if change.deadline_ms is None and change.flows is None:
            return
        async with self._fleet.client(self._fleet.sender) as client:
            status = await client.sender_status()
            if status.session != self._session:
                self._session, self._first_deadline_ms = status.session, status.settings.deadline_ms
            deadline_ms = self._first_deadline_ms if change.deadline_ms == "restore" else change.deadline_ms
            await client.configure(deadline_ms=deadline_ms, flows=change.flows)
        self._note("deadline_ms", change.deadline_ms)
        self._note("flows", change.flows)

    async def _set_sinr(self, address: str, sinr_db: Value) -> None:
        async with self._fleet.client(address) as client:
            await client.set_sinr(None if sinr_db == "restore" else sinr_db)
        self._note("sinr_db", sinr_db, address)

    def _note(self, name: str, value: Value, address: str = "") -> None:
        if value == "restore":
            self._moved.discard((name, address))
        elif value is not None:
            self._moved.add((name, address))
