"""Each packet's envelope: whose it is, its number, and the proof that it is genuine and new."""

import hmac
import struct
from typing import Protocol

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from roadcast.protocol.datagram.wire import MAX_DATAGRAM_BYTES, PacketError, widened

KEY_BYTES = 32
ENVELOPE = struct.Struct(">HH")
"""The flow, and the low bytes of the packet's number in it."""
_REPLAY_WINDOW = 1024
"""A packet this far behind the newest is refused unseen."""


def _unauthentic() -> PacketError:
    return PacketError("the packet was altered, or is not from whom it says", "unauthentic")


class Seal(Protocol):
    """`nonce` is the whole packet number. It is not sent, so a packet cannot pass for a later one."""

    overhead_bytes: int

    def close(self, nonce: bytes, envelope: bytes, body: bytes) -> bytes: ...

    def open(self, nonce: bytes, envelope: bytes, sealed: bytes) -> bytes: ...


class TagSeal:
    """Without TLS the key is no secret from the path. The tag keeps out stray and blindly forged packets."""

    overhead_bytes = 4

    def __init__(self, key: bytes) -> None:
        self._key = key

    def close(self, nonce: bytes, envelope: bytes, body: bytes) -> bytes:
        return body + hmac.digest(self._key, nonce + envelope + body, "sha256")[: self.overhead_bytes]

    def open(self, nonce: bytes, envelope: bytes, sealed: bytes) -> bytes:
        body = sealed[: -self.overhead_bytes]
        if not hmac.compare_digest(self.close(nonce, envelope, body), sealed):
            raise _unauthentic()
        return body


class PairSeal:
    """Between the sender and one receiver, in one direction."""

    overhead_bytes = 16

    def __init__(self, key: bytes) -> None:
        self._cipher = ChaCha20Poly1305(key)

    def close(self, nonce: bytes, envelope: bytes, body: bytes) -> bytes:
        return self._cipher.encrypt(nonce, body, envelope)

    def open(self, nonce: bytes, envelope: bytes, sealed: bytes) -> bytes:
        try:
            return self._cipher.decrypt(nonce, sealed, envelope)
        except InvalidTag:
            raise _unauthentic() from None


class GroupSeal:
    """Every member has the key, so a tag would prove nothing: the sender signs the ciphertext.

    It signs each packet and not each frame, or one forged shard could spoil a frame, and one forged number
    push the replay window past all that follow.
    """

    overhead_bytes = 64

    def __init__(self, key: bytes, signer: Ed25519PrivateKey | Ed25519PublicKey) -> None:
        self._key = key
        self._private = signer if isinstance(signer, Ed25519PrivateKey) else None
        self._public = signer.public_key() if isinstance(signer, Ed25519PrivateKey) else signer

    def close(self, nonce: bytes, envelope: bytes, body: bytes) -> bytes:
        if self._private is None:
            raise TypeError("only the sender can sign the group's packets")
        hidden = self._crypt(nonce, body)
        return hidden + self._private.sign(nonce + envelope + hidden)

    def open(self, nonce: bytes, envelope: bytes, sealed: bytes) -> bytes:
        hidden, signature = sealed[: -self.overhead_bytes], sealed[-self.overhead_bytes :]
        try:
            self._public.verify(signature, nonce + envelope + hidden)
        except InvalidSignature:
            raise _unauthentic() from None
        return self._crypt(nonce, hidden)

    def _crypt(self, nonce: bytes, data: bytes) -> bytes:
        block_counter = bytes(4)
        return Cipher(algorithms.ChaCha20(self._key, block_counter + nonce), None).encryptor().update(data)


def pair_seals(secret: bytes, *, encrypted: bool) -> tuple[Seal, Seal]:
    """For the packets to a receiver, and for those from it."""
    keys = HKDF(SHA256(), 2 * KEY_BYTES, None, b"roadcast datagrams 1").derive(secret)
    kind = PairSeal if encrypted else TagSeal
    return kind(keys[:KEY_BYTES]), kind(keys[KEY_BYTES:])


def group_seal(key: bytes, signer: Ed25519PrivateKey | Ed25519PublicKey | None) -> Seal:
    return GroupSeal(key, signer) if signer else TagSeal(key)


def seal(with_seal: Seal, flow: int, number: int, body: bytes) -> bytes:
    envelope = ENVELOPE.pack(flow, number & 0xFFFF)
    return envelope + with_seal.close(number.to_bytes(12, "big"), envelope, body)


def flow_of(datagram: bytes) -> int:
    if not ENVELOPE.size < len(datagram) <= MAX_DATAGRAM_BYTES:
        raise PacketError(f"a datagram of {len(datagram)} bytes is no packet")
    return int(ENVELOPE.unpack_from(datagram)[0])


class ReplayWindow:
    """Opens one flow's packets, each at most once (RFC 4303, 3.4.3)."""

    def __init__(self) -> None:
        self._newest, self._seen = -1, 0
        """Bit n of `_seen` is for the packet n before the newest."""

    def refuse_before(self, number: int) -> None:
        if number - 1 > self._newest:
            self._newest, self._seen = number - 1, (1 << _REPLAY_WINDOW) - 1

    def open(self, with_seal: Seal, datagram: bytes) -> tuple[int, bytes]:
        """The packet's number and its body."""
        number = widened(ENVELOPE.unpack_from(datagram)[1], 2, self._newest + 1)
        if number < 0:
            raise _unauthentic()
        envelope, sealed = datagram[: ENVELOPE.size], datagram[ENVELOPE.size :]
        body, behind = with_seal.open(number.to_bytes(12, "big"), envelope, sealed), self._newest - number
        if behind < 0:
            self._newest, self._seen = number, (self._seen << -behind | 1) & (1 << _REPLAY_WINDOW) - 1
        elif behind >= _REPLAY_WINDOW or self._seen >> behind & 1:
            raise PacketError(f"packet {number} has come before", "replayed")
        else:
            self._seen |= 1 << behind
        return number, body
