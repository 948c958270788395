"""Two network namespaces, joined by a link that can lose packets and a second one that cannot.

They have no names and no route out, and end with their processes, so nothing is left to clean up.
"""

import json
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

SENDER_HOST, RECEIVER_HOST = "10.1.0.1", "10.2.0.2"
"""The sender is reached over the lossy link. The receiver is watched over the other."""
NEAR_SIDE = ("unshare", "--user", "--map-root-user", "--net")
"""Runs a command in the sender's namespace. Being root in a user namespace, it needs no privilege."""
_TOOLS = {"unshare": "util-linux", "nsenter": "util-linux", "ip": "iproute2", "nft": "nftables"}
_PER = 10_000


def obstacle() -> str | None:
    """Why this machine cannot run the test, if it cannot."""
    for tool, package in _TOOLS.items():
        if not shutil.which(tool):
            return f"{tool} is not on the PATH: install {package}"
    try:
        _run(NEAR_SIDE, "ip link add name a type veth peer name b && nft add table inet probe")
    except OSError as error:
        return str(error)
    return None


@dataclass(frozen=True)
class Wire:
    far_side: Sequence[str]
    """Runs a command in the receiver's namespace."""

    def lose(self, share: float) -> None:
        """Of the packets in each direction. They go as they arrive, so TCP's sending side is not told."""
        rule = f"numgen random mod {_PER} < {round(share * _PER)}" if share < 1 else ""
        counter = "lost" if share < 1 else "cut"
        for side in ((), self.far_side):
            _nft(
                side,
                "flush chain inet radio in",
                f"add rule inet radio in iifname radio {rule} counter name {counter} drop",
                "add rule inet radio in iifname radio counter name passed",
            )

    def packets(self) -> dict[str, int]:
        """Counts of those `passed`, `lost`, and `cut` by a partition."""
        counts: dict[str, int] = {}
        for side in ((), self.far_side):
            for item in json.loads(_run(side, "nft --json list counters"))["nftables"]:
                if counter := item.get("counter"):
                    counts[counter["name"]] = counts.get(counter["name"], 0) + counter["packets"]
        return counts


@contextmanager
def wired() -> Iterator[Wire]:
    """For a process that `NEAR_SIDE` started."""
    if any(json.loads(_run((), "ip --json address show up"))):
        raise RuntimeError("this network namespace is in use: the test needs a new one")
    keeper = ["unshare", "--net", "sh", "-c", "echo && exec cat"]
    with subprocess.Popen(keeper, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as far:
        if not (far.stdout and far.stdout.readline()):
            raise OSError("cannot make a second network namespace")
        far_side = ("nsenter", f"--net=/proc/{far.pid}/ns/net")
        for name in ("radio", "watch"):
            _run((), f"ip link add name {name} type veth peer name {name} netns {far.pid}")
        for host, side in enumerate(((), far_side), 1):
            # Without the limit on segments, a whole frame would cross as one packet.
            _run(
                side,
                f"ip address add 10.1.0.{host}/24 dev radio && ip address add 10.2.0.{host}/24 dev watch && "
                "ip link set dev radio gso_max_segs 1 up && ip link set dev watch up && ip link set lo up",
            )
            _nft(
                side,
                "add table inet radio",
                "add chain inet radio in { type filter hook input priority 0; }",
                *(f"add counter inet radio {name}" for name in ("passed", "lost", "cut")),
            )
        yield Wire(far_side)


def _nft(side: Sequence[str], *lines: str) -> None:
    _run(side, "nft --file -", "\n".join(lines) + "\n")


def _run(side: Sequence[str], script: str, given: str = "") -> str:
    done = subprocess.run([*side, "sh", "-c", script], input=given, capture_output=True, text=True)
    if done.returncode:
        raise OSError(f"`{script}` failed in a network namespace: {done.stderr.strip()}")
    return done.stdout
