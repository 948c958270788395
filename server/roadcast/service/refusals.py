"""Gives the state machines' errors their gRPC statuses."""

from collections.abc import Iterator
from contextlib import contextmanager

import grpc

from roadcast.protocol.limits import LimitError
from roadcast.protocol.sender.machine import SilenceError
from roadcast.protocol.sender.subscribers import NameInUseError
from roadcast.service.limits import Refusal, over_limit
from roadcast.service.rpc import blaming_caller


@contextmanager
def refusing() -> Iterator[None]:
    """For code that checks what a caller sent."""
    try:
        with blaming_caller():
            yield
    except LimitError as error:
        raise over_limit(str(error)) from None
    except NameInUseError as error:
        raise Refusal(grpc.StatusCode.ALREADY_EXISTS, str(error)) from None
    except SilenceError as error:
        raise Refusal(grpc.StatusCode.UNAVAILABLE, str(error)) from None
