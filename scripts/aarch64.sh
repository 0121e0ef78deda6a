#!/bin/sh
# Unpacks the AArch64 libraries that the C tests need into the folder $1. apt gets package lists of
# its own there, so the system learns of no new architecture.
set -eu
root=$(realpath -m "$1")
"$(dirname "$0")/packages.sh" gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
rm -rf "$root"
mkdir -p "$root/apt/lists/partial"
cd "$root/apt"
apt_get() {
    apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)" \
        -o Dir::State::Lists="$PWD/lists" -o Dir::State::Status=/dev/null -o Dir::Cache="$PWD" "$@"
}
apt_get update
apt_get download libcmocka0 libcmocka-dev libjansson4 libjansson-dev zlib1g zlib1g-dev libdlpack-dev \
    libcpuinfo0 libcpuinfo-dev libzip4 libzip-dev libbz2-1.0 libssl3
for package in *.deb; do dpkg-deb -x "$package" "$root"; done
cd "$root"
rm -r apt
find . -lname '/*' | while read -r link; do ln -sfr "$root$(readlink "$link")" "$link"; done
