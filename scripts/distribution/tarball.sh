#!/bin/sh
# tarball.sh WHEEL FILE.tar.gz: packs the installation that lies inside a wheel, without Python's part.
set -eu
name=$(basename "$2" .tar.gz)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
python3 -m zipfile -e "$1" "$work/wheel"
mkdir "$work/$name"
(
    cd "$work/$name"
    cp -r ../wheel/headrace/bin ../wheel/headrace/include ../wheel/headrace/lib ../wheel/headrace/share .
    cp -r ../wheel/*.data/data/share .
    chmod +x bin/*
    # The links for the linker, which a wheel cannot hold.
    for library in lib/libheadrace*.so.*; do ln -s "${library#lib/}" "${library%.*}"; done
)
tar -czf "$2" --owner=0 --group=0 -C "$work" "$name"
