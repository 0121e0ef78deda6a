#!/bin/sh
# fresh_root.sh FOLDER [TASK]...: runs make tasks (demo and test by default) on the latest commit, in
# a Debian root that has only a compiler, make, git and Python. It needs to be root. FOLDER/base is
# made once and kept; each run starts from a new copy of it. RELEASE names the Debian release.
set -eu
folder=$(realpath -m "${1:?usage: fresh_root.sh FOLDER [TASK]...}")
shift
[ $# -gt 0 ] || set -- demo test
cd "$(dirname "$0")/.."
base=$folder/base
root=$folder/root

if [ ! -f "$base.ready" ]; then
    scripts/packages.sh debootstrap
    rm -rf --one-file-system "$base"
    mkdir -p "$base"
    # Whatever is mounted in a namespace of its own goes away with it, after an interruption too.
    unshare --mount debootstrap --variant=minbase --include=gcc,libc6-dev,make,git,python3,ca-certificates \
        "${RELEASE:-bookworm}" "$base" >"$base.log"
    touch "$base.ready"
fi
rm -rf --one-file-system "$root"
cp -a "$base" "$root"
git clone -q . "$root/headrace"
models=${HEADRACE_MODELS:-../shared/models}
if [ -d "$models" ]; then
    mkdir "$root/shared"
    cp -rL "$models" "$root/shared/models"
fi

# The root reaches package mirrors in the same way as this machine.
for file in /etc/resolv.conf /etc/hosts /etc/pip.conf; do
    [ ! -f $file ] || cp -L --remove-destination $file "$root$file"
done
cp -L /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/host.crt"

# shellcheck disable=SC2016
unshare --mount sh -ec '
    root=$1
    shift
    mount -t proc proc "$root/proc"
    mount -t devpts -o newinstance devpts "$root/dev/pts"
    mount -t tmpfs tmpfs "$root/dev/shm"
    exec chroot "$root" env -i -C /headrace HOME=/root PATH=/usr/sbin:/usr/bin LANG=C.UTF-8 \
        PIP_CERT=/etc/ssl/host.crt OMP_WAIT_POLICY=passive http_proxy="${http_proxy:-}" \
        https_proxy="${https_proxy:-}" make -k "$@"' sh "$root" "$@"
