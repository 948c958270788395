"""The SDK's errors: one class for each thing that a caller can do about a failed call."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import grpc

from roadcast.client.connection import Credentials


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
    """The credential is missing, unknown, expired, or of the wrong role."""


class StreamInUse(RoadcastError):
    """Another publisher is feeding this stream: give each camera a name of its own."""


class Unavailable(RoadcastError):
    """The service is away; trying again may help."""


class SenderGone(RoadcastError):
    """The one sender that was watched has stopped, left the range, or lost the receiver's trust."""


class DetectorFailed(RoadcastError):
    """The detector raised an error on this picture, so nothing is known of what is in it."""


_KINDS: dict[grpc.StatusCode, type[RoadcastError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: InvalidRequest,
    grpc.StatusCode.RESOURCE_EXHAUSTED: OverLimit,
    grpc.StatusCode.UNAUTHENTICATED: NotAllowed,
    grpc.StatusCode.PERMISSION_DENIED: NotAllowed,
    grpc.StatusCode.ALREADY_EXISTS: StreamInUse,
    grpc.StatusCode.NOT_FOUND: SenderGone,
    grpc.StatusCode.UNAVAILABLE: Unavailable,
    grpc.StatusCode.DEADLINE_EXCEEDED: Unavailable,
}
_CONNECTION_FAULTS = {
    "Connection ?[Rr]efused|actively refused": "nothing is listening there",
    "WRONG_VERSION_NUMBER": "it does not serve TLS",
    "certificate has expired": "its certificate has expired",
    "certificate is not yet valid": "its certificate is not valid yet: check both machines' clocks",
    "CERTIFICATE_VERIFY_FAILED": "its certificate is not from the authority that is trusted here",
    "Hostname Verification|not in peer certificate": "its certificate is for another name",
    "DNS|errors resolving|address lookup|gaierror": "its name does not resolve",
    "No route to host|unreachable": "there is no route to it",
    "Deadline Exceeded|timed out|[Tt]imeout": "it does not answer",
}
"""gRPC's words for a fault, as a pattern, and ours."""
_HUNG_UP = (
    "Socket closed|Connection ?[Rr]eset|Broken pipe|End of TCP|Cancelling all calls|GOAWAY|Stream removed"
)


@contextmanager
def typed_errors(address: str, credentials: Credentials | None = None) -> Iterator[None]:
    """Turns gRPC's errors into ours. `credentials` are those of the call, and may explain its failure."""
    try:
        yield
    except grpc.RpcError as error:
        raise _typed(error, address, credentials or Credentials()) from None


def invalid_request(message: str) -> InvalidRequest:
    return InvalidRequest(message, grpc.StatusCode.INVALID_ARGUMENT)


def unreachable(
    address: str, details: str, credentials: Credentials, code: grpc.StatusCode = grpc.StatusCode.UNAVAILABLE
) -> RoadcastError:
    """`details` are gRPC's or the system's words for the fault."""
    for certificate in credentials.certificates if code is grpc.StatusCode.UNAVAILABLE else ():
        if fault := certificate.fault():
            return NotAllowed(f"cannot reach {address}: {fault}", grpc.StatusCode.UNAUTHENTICATED)
    return Unavailable(f"cannot reach {address}: {_connection_fault(details, credentials)}", code)


def _typed(error: grpc.RpcError, address: str, credentials: Credentials) -> RoadcastError:
    code, details = error.code(), error.details() or "no details"
    kind = _KINDS.get(code, RoadcastError)
    if kind is Unavailable:
        return unreachable(address, details, credentials, code)
    if code is grpc.StatusCode.UNIMPLEMENTED:
        details = f"{address} does not serve this call: check which is the sender and which the receiver"
    return kind(details, code)


def _connection_fault(details: str, credentials: Credentials) -> str:
    for pattern, fault in _CONNECTION_FAULTS.items():
        if re.search(pattern, details):
            return fault
    if not re.search(_HUNG_UP, details):
        return details
    if "failed to connect" not in details:
        return "the connection was lost"
    if not credentials.uses_tls:
        return "it hung up at once, as a service does that wants TLS"
    wanted = "does not trust this client certificate" if credentials.cert else "wants a client certificate"
    return f"it hung up at once, as a service does that {wanted}"
