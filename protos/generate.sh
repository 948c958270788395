#!/usr/bin/env bash
# Writes the committed stubs. Stubs run only on libraries at least as new as their generator, so the
# generator is pinned to the lowest grpcio and protobuf that pyproject.toml declares.
set -euo pipefail
cd "$(dirname "$0")"

tools="${ROADCAST_PROTO_TOOLS:-../.venv/protoc}"
if [ ! -x "$tools/bin/protoc-gen-mypy" ]; then
    python3 -m venv "$tools"
    "$tools/bin/pip" install --quiet grpcio==1.66.0 grpcio-tools==1.66.0 protobuf==5.27.2 mypy-protobuf==3.6.0
fi
PATH="$tools/bin:$PATH" python -m grpc_tools.protoc -I . \
    --python_out=. --grpc_python_out=. --mypy_out=quiet:. --mypy_grpc_out=quiet:. roadcast/v1/*.proto
