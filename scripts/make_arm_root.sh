#!/bin/sh
# Unpack Debian's Python for 64-bit Arm, and the wheels that the compiler's tests need, into a
# folder for qemu. It uses this machine's apt sources, installs nothing, and needs no root.
set -eu
mkdir -p "$1/apt/lists/partial" "$1/apt/archives/partial"
root=$(cd "$1" && pwd)
: >"$root/apt/status"

for command in update "install --download-only --no-install-recommends --yes python3 libstdc++6"; do
    apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State="$root/apt" \
        -o Dir::State::status="$root/apt/status" -o Dir::Cache="$root/apt" $command
done
for package in "$root"/apt/archives/*.deb; do
    dpkg-deb --extract "$package" "$root"
done
[ -e "$root/lib" ] || ln -s usr/lib "$root/lib"

version=$(readlink "$root/usr/bin/python3" | sed s/python//)
"${PYTHON:-python3}" -m pip install --quiet --disable-pip-version-check --no-compile --upgrade \
    --target "$root/packages" --python-version "$version" --only-binary :all: \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 . pytest
