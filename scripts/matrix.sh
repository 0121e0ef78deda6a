#!/bin/sh
# Runs make tasks (test by default) with gcc and clang, each on oneDNN 3.2 (OpenMP) and on the newest
# (threadpool).
set -eu
cd "$(dirname "$0")/.."
[ $# -gt 0 ] || set -- test
scripts/packages.sh clang libomp-dev

failed=""
for source in wheels threadpool; do
    scripts/onednn.sh $source
    for compiler in gcc clang; do
        echo "==== $compiler, oneDNN from $source"
        CC=$compiler HR_ONEDNN_ROOT=$PWD/.deps/onednn-$source \
            make -k "$@" BUILD=build-$compiler-$source CMAKE_FLAGS=-DHR_WERROR=ON ||
            failed="$failed $compiler-$source"
    done
done
[ -z "$failed" ] || {
    echo "failed:$failed" >&2
    exit 1
}
