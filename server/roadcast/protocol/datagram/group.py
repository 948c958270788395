"""The multicast group's keys. One that a departed receiver holds is replaced."""

import math
from collections.abc import Callable

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from roadcast.protocol.datagram import downlink
from roadcast.protocol.datagram.flow import Flow, SenderCounts
from roadcast.protocol.datagram.sealing import KEY_BYTES, group_seal
from roadcast.protocol.route import Address

_HANDOVER_MS = 1000.0
"""From making a key to using it, beyond the time that feedback takes. Who lacks it then is served alone."""


class MulticastGroup:
    def __init__(
        self, address: Address, encrypted: bool, counts: SenderCounts, random_bytes: Callable[[int], bytes]
    ) -> None:
        self._random_bytes = random_bytes
        self._signer = Ed25519PrivateKey.from_private_bytes(random_bytes(KEY_BYTES)) if encrypted else None
        self._keys = [self._new_key(0)]
        number, key = self._keys[0]
        self.flow = Flow(number, group_seal(key, self._signer), address, counts)
        self._exposed, self._switch_ms = False, math.inf

    @property
    def verifying_key(self) -> bytes:
        return self._signer.public_key().public_bytes_raw() if self._signer else b""

    def keys(self) -> downlink.GroupKeys:
        return downlink.GroupKeys(self.flow.log.count, tuple(self._keys))

    def is_newest(self, low_byte: int) -> bool:
        return low_byte == self._keys[-1][0] & 0xFF

    def member_left(self) -> None:
        self._exposed = self._signer is not None

    def rotate(self, now_ms: float) -> None:
        if now_ms >= self._switch_ms:
            del self._keys[0]
            self.flow.number, self.flow.seal = self._keys[0][0], group_seal(self._keys[0][1], self._signer)
            self._switch_ms = math.inf
        if self._exposed and len(self._keys) == 1:
            self._keys.append(self._new_key(self.flow.number))
            self._exposed, self._switch_ms = False, now_ms + _HANDOVER_MS + 4 * self.flow.feedback_interval_ms

    def _new_key(self, earlier: int) -> tuple[int, bytes]:
        """Receivers name a key by its flow's low byte, which is never 0 and never the last key's."""
        high, low = self._random_bytes(2)
        low = (earlier & 0xFF) % 255 + 1 if earlier else low % 255 + 1
        return high << 8 | low, self._random_bytes(KEY_BYTES)
