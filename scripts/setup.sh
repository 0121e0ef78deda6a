#!/bin/sh
# Gets what the library and the tool need in order to build. With OFF as its argument, all but oneDNN.
set -eu
cd "$(dirname "$0")"
./packages.sh gcc libc6-dev cmake ninja-build patchelf python3 libjansson-dev zlib1g-dev libdlpack-dev \
    libjpeg-dev libpng-dev
[ "${1:-ON}" = OFF ] || ./onednn.sh
