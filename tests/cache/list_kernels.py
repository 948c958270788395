"""Writes the list of the functions that a sender compiles: `make kernels`."""

import json
import time
from unittest import mock

from numba.core import event

from roadcast.cache import machine_code
from roadcast.cache.ahead import Kernel, describe
from roadcast.codec import Codec
from roadcast.radio import Link
from roadcast.service.sender import Sender, Settings, kernels


def warm_up_a_sender():
    """On the emulated link, which needs the most, and without the list."""
    with mock.patch.object(kernels, "compile_ahead"):
        Sender(Codec.load(), Link(direct=False), Settings())._warm_up()


class Recorder(event.Listener):
    def __init__(self):
        self.kernels, self._starts_s = [], []

    def on_start(self, _):
        self._starts_s.append(time.process_time())

    def on_end(self, compiling):
        seconds = round(time.process_time() - self._starts_s.pop(), 1)
        if not self._starts_s:  # called from Python, not from another compiled function
            function, arguments = compiling.data["dispatcher"].py_func, compiling.data["args"]
            name = f"{function.__module__}:{function.__name__}"
            self.kernels.append(Kernel(name, seconds, list(map(describe, arguments))))


if __name__ == "__main__":
    with (
        mock.patch.object(machine_code._SourceKeyedCache, "load_overload", return_value=None),
        event.install_listener("numba:compile", recorder := Recorder()),
    ):
        warm_up_a_sender()
    kernels.LIST.write_text("[\n" + ",\n".join(map(json.dumps, recorder.kernels)) + "\n]\n")
