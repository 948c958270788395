"""The SDK's errors: one class for each thing that a caller can do about a failed call."""

from collections.abc import Iterator
from contextlib import contextmanager

import grpc


class RoadcastError(RuntimeError):
    """A call failed; `code` is its gRPC status."""

    def __init__(self, message: str, code: grpc.StatusCode = grpc.StatusCode.UNKNOWN) -> None:
        super().__init__(message)
        self.code = code


class InvalidRequest(RoadcastError, ValueError):
    """The request is wrong, and sending it again will not help."""


class OverLimit(RoadcastError):
    """The request is too large, or there are too many."""


class NotAllowed(RoadcastError):
    """The credential is missing, unknown, or of the wrong role."""


class Unavailable(RoadcastError):
    """The service is away; trying again may help."""


_KINDS: dict[grpc.StatusCode, type[RoadcastError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: InvalidRequest,
    grpc.StatusCode.RESOURCE_EXHAUSTED: OverLimit,
    grpc.StatusCode.UNAUTHENTICATED: NotAllowed,
    grpc.StatusCode.PERMISSION_DENIED: NotAllowed,
    grpc.StatusCode.UNAVAILABLE: Unavailable,
    grpc.StatusCode.DEADLINE_EXCEEDED: Unavailable,
}


@contextmanager
def typed_errors(address: str) -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        code, details = error.code(), error.details() or "no details"
        kind = _KINDS.get(code, RoadcastError)
        if kind is Unavailable:
            details = f"cannot reach {address}: {details}"
        elif code is grpc.StatusCode.UNIMPLEMENTED:
            details = f"{address} does not serve this call: check which is the sender and which the receiver"
        raise kind(details, code) from None
