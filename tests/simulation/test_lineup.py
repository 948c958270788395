"""The peers stand beside roadcast as they did when they were measured together."""

import json

import pytest

from roadcast.simulation.peers import SHIPPED_PEERS, read_lineup


def test_a_slower_machine_for_the_evaluation_costs_the_peers_nothing(tmp_path):
    rows = json.loads(SHIPPED_PEERS.read_text())["rows"]
    slow = [row | {key: 2 * row[key] for key in ("encode_ms", "decode_ms")} for row in rows]
    (path := tmp_path / "slow.json").write_text(json.dumps({"rows": slow}))
    for usual, slowed in zip(read_lineup().peers, read_lineup(evaluation=path).peers, strict=True):
        assert slowed.menu.encode_ms == pytest.approx(usual.menu.encode_ms)
        assert slowed.menu.decode_ms == pytest.approx(usual.menu.decode_ms)
