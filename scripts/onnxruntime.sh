#!/bin/sh
# Fetches ONNX Runtime's C headers from conda-forge, for the execution provider. Without them the
# rest still builds, so this never fails. HR_ONNXRUNTIME_ROOT names headers of your own.
set -eu
cd "$(dirname "$0")/.."
prefix=$PWD/.deps/onnxruntime
[ -z "${HR_ONNXRUNTIME_ROOT:-}" ] && [ ! -f "$prefix/include/onnxruntime_ep_c_api.h" ] || exit 0

# The oldest version that the provider serves: a newer ONNX Runtime loads it too.
rm -rf "$prefix" "$prefix-package"
if conda=$(scripts/conda.sh) && "$conda" create -q -y -p "$prefix-package" --no-deps \
    --override-channels -c conda-forge 'onnxruntime-cpp=1.24.*=*cpu*' >&2; then
    mkdir -p "$prefix/include"
    cp "$prefix-package"/include/onnxruntime/core/session/*.h "$prefix/include"
    echo "setup: using ONNX Runtime's headers from conda-forge"
else
    echo "setup: no headers of ONNX Runtime, so no execution provider (see docs/onnxruntime.md)"
fi
rm -rf "$prefix-package"
