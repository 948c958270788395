"""Two network namespaces, joined by a link that can lose packets and a second one that cannot."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from roadcast.bench import namespaces
from roadcast.bench.namespaces import shell

SENDER_HOST, RECEIVER_HOST = "10.1.0.1", "10.2.0.2"
"""The sender is reached over the lossy link. The receiver is watched over the other."""
_DRAWS = 10_000
"""nftables draws a whole number under this for each packet."""


def unavailable_reason() -> str | None:
    script = "ip link add name a type veth peer name b && nft add table inet probe"
    return namespaces.unavailable_reason(script, nft="nftables")


@dataclass(frozen=True)
class LossyVeth:
    receiver_prefix: Sequence[str]
    """Runs a command in the receiver's namespace."""

    def lose(self, share: float) -> None:
        """Of the packets in each direction. They go as they arrive, so the sending side is not told."""
        rule = f"numgen random mod {_DRAWS} < {round(share * _DRAWS)}" if share < 1 else ""
        counter = "lost" if share < 1 else "cut"
        for prefix in ((), self.receiver_prefix):
            _nft(
                prefix,
                "flush chain inet radio in",
                f"add rule inet radio in iifname radio {rule} counter name {counter} drop",
                "add rule inet radio in iifname radio counter name passed",
            )

    def packets(self) -> dict[str, int]:
        """Counts of those `passed`, `lost`, and `cut` by a partition."""
        counts: dict[str, int] = {}
        for prefix in ((), self.receiver_prefix):
            for item in json.loads(shell(prefix, "nft --json list counters"))["nftables"]:
                if counter := item.get("counter"):
                    counts[counter["name"]] = counts.get(counter["name"], 0) + counter["packets"]
        return counts


@contextmanager
def lossy_veth() -> Iterator[LossyVeth]:
    """For a process that `namespaces.run_isolated` started, which is then on the sender's side."""
    with namespaces.new_namespace() as (pid, receiver_prefix):
        for name in ("radio", "watch"):
            shell((), f"ip link add name {name} type veth peer name {name} netns {pid}")
        for host, prefix in enumerate(((), receiver_prefix), 1):
            # Without the limit on segments, a whole frame on TCP would cross as one packet.
            shell(
                prefix,
                f"ip address add 10.1.0.{host}/24 dev radio && ip address add 10.2.0.{host}/24 dev watch && "
                "ip link set dev radio gso_max_segs 1 up && ip link set dev watch up && ip link set lo up",
            )
            _nft(
                prefix,
                "add table inet radio",
                "add chain inet radio in { type filter hook input priority 0; }",
                *(f"add counter inet radio {name}" for name in ("passed", "lost", "cut")),
            )
        yield LossyVeth(receiver_prefix)


def _nft(prefix: Sequence[str], *lines: str) -> None:
    shell(prefix, "nft --file -", "\n".join(lines) + "\n")
