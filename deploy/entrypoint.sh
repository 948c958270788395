#!/bin/sh
# Numba reads its cache only from a folder that it can write to, and the image may be read-only.
set -eu
[ -d "$NUMBA_CACHE_DIR" ] || cp -R "$(dirname "$0")/compiled" "$NUMBA_CACHE_DIR"
exec roadcast "$@"
