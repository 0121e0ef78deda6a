#!/bin/sh
# Gets those of the named Debian packages that are missing, and never calls sudo. Root installs them.
# For anyone else, libraries and build tools are unpacked into .deps/root, where the Makefile and
# cmake/PrivateLibraries.cmake look; for the rest, such as a compiler, it stops and names the command.
set -eu
root=$(realpath -m "$(dirname "$0")/../.deps/root")
database=$root/var/lib/dpkg
PATH=$root/usr/bin:$PATH

if ! command -v dpkg-query >/dev/null; then
    echo "setup: this is not Debian or Ubuntu; assuming the equivalents of: $*" >&2
    exit 0
fi

has_package() {
    for folder in /var/lib/dpkg "$database"; do
        dpkg-query --admindir="$folder" -W -f '${Status}' "$1" 2>/dev/null | grep -q "ok installed" && return
    done
    return 1
}

# Whether what the package $1 would bring is there from elsewhere, such as pyenv or conda.
has_equivalent() {
    case $1 in
    gcc) command -v "${CC:-cc}" ;;
    g++) command -v "${CXX:-c++}" ;;
    python3-venv) python3 -c 'import ensurepip' ;;
    python3-dev) test -f "$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" ;;
    python3 | git | make | ccache | pkg-config | clang*) command -v "$1" ;;
    *) false ;;
    esac >/dev/null 2>&1
}

works_in_any_folder() {
    case $1 in
    libc6-dev* | libomp-dev | libclang* | libopenmpi-dev) false ;;
    lib*-dev | zlib1g-dev | cmake | ninja-build | patchelf | xz-utils) true ;;
    *) false ;;
    esac
}

stop() {
    echo "setup: $1. Run this, and then try again:" >&2
    echo "    sudo apt-get update && sudo apt-get install$missing" >&2
    exit 1
}

install() {
    echo "setup: installing$missing" >&2
    export DEBIAN_FRONTEND=noninteractive
    # One unreachable source fails the update, but need not stop the installation.
    apt-get -qq -o DPkg::Lock::Timeout=120 update >&2 || true
    # shellcheck disable=SC2086
    apt-get -qq -o DPkg::Lock::Timeout=120 install -y --no-install-recommends $missing >/dev/null ||
        echo "setup: that failed; if the build does too, run: apt-get install$missing" >&2
}

# Into the current folder, with what they depend on. apt keeps package lists of its own there.
download() {
    mkdir -p lists/partial archives/partial
    # The system's hooks, such as the one that empties its cache, need root.
    printf '#clear APT::Update::%s;\n' Post-Invoke Post-Invoke-Success >apt.conf
    set -- -qq -c apt.conf -o Debug::NoLocking=1 -o Dir::State::Lists="$PWD/lists" \
        -o Dir::Cache="$PWD" -o Dir::Cache::Archives="$PWD/archives"
    apt-get "$@" update >&2 || true
    # shellcheck disable=SC2086
    apt-get "$@" install -y --download-only --no-install-recommends $missing >&2
}

# Makes what was unpacked find its libraries, whether those are unpacked too or the system's.
relocate() {
    find "$root/usr/lib" -name 'lib*.so' -type l | while read -r link; do
        target=$(dirname "$link")/$(readlink "$link" | sed 's|^/.*/||')
        if [ -e "$target" ] || [ -L "$target" ]; then
            ln -sf "${target#"$(dirname "$link")"/}" "$link"
        else
            target=${target#"$root"}
            [ -e "$target" ] || target=${target#/usr}
            ln -sf "$target" "$link"
        fi
    done
    for libraries in "$root"/usr/lib/*-linux-*; do
        find "$libraries" -maxdepth 1 -type f -name '*.so.*' -exec patchelf --set-rpath '$ORIGIN' {} \;
        # Scripts lie among the programs, and patchelf refuses them.
        find "$root/usr/bin" -type f ! -name patchelf \
            -exec patchelf --set-rpath "\$ORIGIN/../lib/${libraries##*/}" {} \; 2>/dev/null
    done
}

unpack() {
    command -v patchelf >/dev/null || missing="$(echo "$missing" | sed 's/ patchelf//') patchelf"
    echo "setup: unpacking into .deps/root:$missing" >&2
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    cd "$work"
    download || stop "the packages could not be downloaded"
    mkdir -p "$root/usr/lib" "$root/usr/bin" "$database/info"
    ln -sfn usr/lib "$root/lib"
    for archive in archives/*.deb; do
        name=$(dpkg-deb -f "$archive" Package)
        ! has_package "$name" || continue
        dpkg-deb --fsys-tarfile "$archive" | tar -xv --keep-directory-symlink -C "$root" |
            sed 's/^\.//; /^\/$/d' >"$database/info/$name.list"
        dpkg-deb -f "$archive" Package Version Source Architecture Maintainer Homepage Description >>status
        printf 'Status: install ok installed\n\n' >>status
    done
    relocate
    # Last, so that an interrupted run starts again.
    cat status >>"$database/status"
}

missing=""
needs_root=""
for package in "$@"; do
    ! has_package "$package" || continue
    if [ "$(id -u)" != 0 ]; then
        ! has_equivalent "$package" || continue
        # Only the headers are needed.
        [ "$package" != python3-dev ] || package=libpython3-dev
        ! has_package "$package" || continue
    fi
    missing="$missing $package"
    works_in_any_folder "$package" || needs_root="$needs_root $package"
done
if [ -z "$missing" ]; then
    exit 0
elif [ "$(id -u)" = 0 ]; then
    install
elif [ -n "$needs_root" ]; then
    stop "it takes root to install$needs_root"
else
    unpack
fi
