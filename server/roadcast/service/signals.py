"""Stopping on a signal, by calls that Windows has too."""

import asyncio
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Ctrl-Break is the one signal that Windows lets a parent send to a child that then stops in good order.
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, name)]
_RELOAD_SIGNALS = [signal.SIGHUP] if hasattr(signal, "SIGHUP") else []


@contextmanager
def on_stop_signal(stop: Callable[[], object], *, reloads: bool = False) -> Iterator[None]:
    """Within the scope, Ctrl-C and SIGTERM call `stop` on the running event loop.

    A service that `reloads` its files by itself ignores SIGHUP, with which tools ask for that.
    """
    loop = asyncio.get_running_loop()
    before = {each: signal.signal(each, lambda *_: loop.call_soon_threadsafe(stop)) for each in _STOP_SIGNALS}
    before |= {each: signal.signal(each, signal.SIG_IGN) for each in _RELOAD_SIGNALS if reloads}
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
