"""The numbers that packets are made of."""

IP_UDP_BYTES = 28
"""IPv4's and UDP's headers, which count against the link too."""
MAX_DATAGRAM_BYTES = 1232
"""What IPv6's least MTU leaves, so that no path has to fragment."""
_LONGEST_VARINT = 10


class PacketError(ValueError):
    """A datagram is refused. `cause` is the label that it is counted under."""

    def __init__(self, message: str, cause: str = "malformed") -> None:
        super().__init__(message)
        self.cause = cause


def varint(value: int) -> bytes:
    """Seven bits a byte, lowest first, as in Protocol Buffers."""
    written = bytearray()
    while value > 0x7F:
        written.append(value & 0x7F | 0x80)
        value >>= 7
    written.append(value)
    return bytes(written)


def zigzag(value: int) -> int:
    """0, -1, 1, -2 ... as 0, 1, 2, 3 ..."""
    return 2 * value if value >= 0 else -2 * value - 1


def unzigzag(value: int) -> int:
    return -(value + 1 >> 1) if value & 1 else value >> 1


def low_bytes(value: int, size: int) -> bytes:
    return (value & (1 << 8 * size) - 1).to_bytes(size, "big")


def widened(low: int, size: int, near: int) -> int:
    """The number nearest to `near` that has these `size` low bytes."""
    span = 1 << 8 * size
    return near + (low - near + span // 2) % span - span // 2


def sized(data: bytes) -> bytes:
    return varint(len(data)) + data


class PacketReader:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self.position = 0

    @property
    def left(self) -> int:
        return len(self._data) - self.position

    def take(self, size: int) -> bytes:
        if size > self.left:
            raise PacketError("the packet is cut short")
        self.position += size
        return self._data[self.position - size : self.position]

    def fixed(self, size: int) -> int:
        return int.from_bytes(self.take(size), "big")

    def varint(self, most: int = 2**32 - 1) -> int:
        value, data, start = 0, self._data, self.position
        for place, byte in enumerate(data[start : start + _LONGEST_VARINT]):
            value |= (byte & 0x7F) << 7 * place
            if byte < 0x80:
                if value > most:
                    raise PacketError(f"a number is over its limit of {most}")
                self.position = start + place + 1
                return value
        raise PacketError("a number does not end")

    def sized(self) -> bytes:
        return self.take(self.varint())

    def rest(self) -> bytes:
        return self.take(self.left)

    def end(self) -> None:
        if self.left:
            raise PacketError("the packet goes on past its end")
