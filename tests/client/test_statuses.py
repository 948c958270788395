"""Whose fault a failed call is said to be."""

import grpc
import pytest

from roadcast.client import InvalidRequest, RoadcastError
from roadcast.service import session
from tests.services.rig import picture, rig


async def test_a_value_error_inside_the_service_is_its_own_and_is_logged_with_a_traceback(
    monkeypatch, caplog
):
    monkeypatch.setattr(session, "instant", lambda: int("a secret of the service"))
    async with rig() as live:
        with pytest.raises(RoadcastError, match="its log has the cause") as failure:
            await (await live.sender()).client.publish(picture())
    assert failure.value.code is grpc.StatusCode.INTERNAL and "secret" not in str(failure.value)
    assert "Traceback" in caplog.text and "a secret of the service" in caplog.text


async def test_a_bad_request_is_the_callers(caplog):
    async with rig() as live:
        with pytest.raises(InvalidRequest, match="deadline"):
            await (await live.sender()).client.publish(picture(), deadline_ms=-1)
    assert "Traceback" not in caplog.text
