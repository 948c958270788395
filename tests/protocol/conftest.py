import pytest

from roadcast.protocol.datagram import sealing
from roadcast.service.certs import add_members


@pytest.fixture
def unique_nonces(monkeypatch):
    """Fails the test at the first packet that is sealed with a key and a nonce that were used before."""
    used = set()

    def audited(kind):
        class Audited(kind):
            def __init__(self, key, *more):
                super().__init__(key, *more)
                self.key, self.opening = key, False

            def open(self, *packet):
                self.opening = True  # a tag is checked by making it again
                return super().open(*packet)

            def close(self, nonce, envelope, body):
                if not self.opening:
                    assert (self.key, nonce) not in used, f"nonce {nonce.hex()} is used twice"
                    used.add((self.key, nonce))
                return super().close(nonce, envelope, body)

        return Audited

    for name in ("TagSeal", "PairSeal", "GroupSeal"):
        monkeypatch.setattr(sealing, name, audited(getattr(sealing, name)))


@pytest.fixture
def fleet(tmp_path):
    add_members(
        tmp_path / "fleet", ["roadside", "parked", "car", "van", "thief", "viewer:depot"], [], days=90
    )
    return tmp_path / "fleet"
