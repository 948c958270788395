#!/usr/bin/env bash
# Installs the outside programs that the tests use. Run it as root on Debian, with micromamba on PATH,
# then add PREFIX/bin to PATH. Running it again installs only what is missing.
set -euo pipefail
prefix=${1:-/opt/roadcast-tools}

debian=()
for entry in chromium ffmpeg prometheus ip:iproute2 nft:nftables sysctl:procps wg:wireguard-tools wireguard-go; do
    command -v "${entry%:*}" > /dev/null || debian+=("${entry#*:}")
done
# To build the Go example and ROS's Python packages. Without the 1-5 package, apt picks one that is too old.
for package in cmake g++ golang-go golang-github-golang-protobuf-1-5-dev golang-google-grpc-dev \
    golang-google-protobuf-dev protobuf-compiler protoc-gen-go protoc-gen-go-grpc; do
    dpkg --status "$package" &> /dev/null || debian+=("$package")
done
if ((${#debian[@]})); then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${debian[@]}"
fi

conda=()
for program in docker-compose grpcurl kustomize mediamtx; do
    [[ -x $prefix/bin/$program ]] || conda+=("$program")
done
if ((${#conda[@]})); then
    [[ -d $prefix/conda-meta ]] && verb=install || verb=create
    micromamba "$verb" --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "${conda[@]}"
fi

# The oldest Python that roadcast supports, for `make test-lowest`.
if [[ ! -x $prefix/bin/python3.10 ]]; then
    micromamba create --quiet --yes --prefix "$prefix/python3.10" --override-channels --channel conda-forge python=3.10
    ln -s ../python3.10/bin/python3.10 "$prefix/bin/python3.10"
fi

"$(dirname "$0")/../tests/ros/install.sh" "$prefix"
