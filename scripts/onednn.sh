#!/bin/sh
# Makes sure that there is a oneDNN 3.1 or newer where cmake/OneDNN.cmake looks, and says which.
# In order: HR_ONEDNN_ROOT, conda-forge's threadpool build, an earlier download, the system's, Intel's
# wheels. With threadpool or wheels as its argument, it only fetches that one, into .deps/onednn-$1.
set -eu
cd "$(dirname "$0")/.."
prefix=$PWD/.deps/onednn-${1:-threadpool}

# Succeeds, with a report, if the folder $1 holds a recent enough version. $2 says where it is from.
take() {
    header=$1/include/oneapi/dnnl/dnnl_version.h
    [ -f "$header" ] || return 1
    major=$(awk '$2 == "DNNL_VERSION_MAJOR" { print $3 }' "$header")
    minor=$(awk '$2 == "DNNL_VERSION_MINOR" { print $3 }' "$header")
    [ "$major" -eq 3 ] && [ "$minor" -ge 1 ] || return 1
    # Its interface to a thread pool is a C++ class.
    ! grep -q 'THREADING_RUNTIME DNNL_RUNTIME_THREADPOOL' "${header%/*}/dnnl_config.h" || scripts/packages.sh g++ || exit
    echo "setup: using oneDNN $major.$minor from $2"
    [ "$minor" -ge 10 ] ||
        echo "setup: this old oneDNN is slower than 3.13, which conda-forge has (see docs/installing.md)"
}

from_conda_forge() {
    conda=$(scripts/conda.sh) || return 1
    echo "setup: fetching oneDNN from conda-forge"
    rm -rf "$prefix"
    "$conda" create -q -y -p "$prefix" --override-channels -c conda-forge 'onednn=3.*=*threadpool*' >&2 &&
        echo conda-forge >"$prefix/origin"
}

from_wheels() {
    echo "setup: fetching oneDNN from Intel's wheels"
    rm -rf "$prefix"
    scripts/packages.sh python3-venv || exit
    # The wheels unpack into include/ and lib/ of an environment. PYTHONPATH is set when the caller
    # is pip itself, and would hide this environment's pip.
    env -u PYTHONPATH python3 -m venv "$prefix" &&
        env -u PYTHONPATH "$prefix/bin/pip" install -q --disable-pip-version-check --no-deps \
            onednn-cpu-gomp==2023.2.0 onednn-devel-cpu-gomp==2023.2.0 &&
        echo "Intel's wheels" >"$prefix/origin"
}

downloaded() {
    [ -f "$prefix/origin" ] && take "$prefix" "$(cat "$prefix/origin"), in ${prefix#"$PWD"/}"
}

case ${1:-} in
threadpool) downloaded || from_conda_forge && exit ;;
wheels) downloaded || from_wheels && exit ;;
esac
if [ $# -gt 0 ]; then
    echo "setup: could not fetch oneDNN from $1" >&2
    exit 1
fi
if [ -n "${HR_ONEDNN_ROOT:-}" ]; then
    take "$HR_ONEDNN_ROOT" "$HR_ONEDNN_ROOT" && exit
    echo "setup: HR_ONEDNN_ROOT is $HR_ONEDNN_ROOT, which holds no oneDNN 3.1 or newer" >&2
    exit 1
fi
if downloaded || { from_conda_forge && downloaded; }; then exit; fi
# CMake would prefer the remains of an interrupted download to any other.
rm -rf "$prefix"
prefix=$PWD/.deps/onednn
downloaded && exit
rm -rf "$prefix"
if take /usr/local /usr/local || take /usr "the system"; then exit; fi
if from_wheels && downloaded; then exit; fi
rm -rf "$prefix"
echo "setup: found no oneDNN. Install libdnnl-dev 3.x or micromamba, or run make ONEDNN=OFF" >&2
exit 1
