#!/bin/sh
# Installs those of the named Debian packages that are missing. Where it cannot, it says what is
# needed and succeeds all the same, since the files may have come from somewhere else.
set -u

if ! command -v dpkg-query >/dev/null; then
    echo "setup: this is not Debian or Ubuntu; assuming the equivalents of: $*" >&2
    exit 0
fi

missing=""
for package in "$@"; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q "ok installed" ||
        missing="$missing $package"
done
[ -n "$missing" ] || exit 0

apt_get() {
    set -- env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120 "$@"
    if [ "$(id -u)" = 0 ]; then "$@"; elif [ -t 0 ]; then sudo "$@"; else sudo -n "$@"; fi
}

echo "setup: installing$missing" >&2
# One unreachable source fails the update, but need not stop the installation.
apt_get update >&2
# shellcheck disable=SC2086
apt_get install -y --no-install-recommends $missing >/dev/null ||
    echo "setup: that failed; if the build does too, run: sudo apt-get install$missing" >&2
