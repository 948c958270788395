"""Exits 0 if a service has warmed up and is serving: probe.py HOST:PORT [CA.pem]

Kubernetes' own gRPC probe cannot speak TLS, and Compose has none.
"""

import sys

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from roadcast.client import Credentials


def main(address: str, ca: str | None = None) -> str | None:
    with Credentials(ca).channel(address) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check  # type: ignore[attr-defined]
        try:
            answer = check(health_pb2.HealthCheckRequest(), timeout=5)
        except grpc.RpcError as error:
            return f"{address}: {error.details()}"
    return None if answer.status == answer.SERVING else f"{address} is not serving"


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
