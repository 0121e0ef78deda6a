#!/bin/sh
# Gets what the library and the tool need in order to build. With OFF as its argument, all but oneDNN.
set -eu
cd "$(dirname "$0")"
./packages.sh gcc libc6-dev cmake ninja-build patchelf python3 libjansson-dev zlib1g-dev libdlpack-dev \
    libcpuinfo-dev libzip-dev libjpeg-dev libpng-dev libwebp-dev libtiff-dev libgif-dev libstb-dev \
    libexif-dev libcsv-dev
./onnxruntime.sh
[ "${1:-ON}" = OFF ] || ./onednn.sh
