#!/bin/bash
# Makes every kind of installation from a copy of the working tree, deletes that copy, and uses them.
# PYTHONS names the interpreters to try the wheel with.
set -euo pipefail
checkout=$(realpath "$(dirname "$0")/../..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'echo "install: failed at line $LINENO: $BASH_COMMAND" >&2' ERR
set -E
unset PYTHONPATH LD_LIBRARY_PATH MAKEFLAGS MAKELEVEL
# pip unpacks its copies here too, where a compiler cache can match them with earlier builds.
export TMPDIR=$work CCACHE_BASEDIR=$work SKBUILD_BUILD_DIR=build-wheel
export CMAKE_ARGS="$CMAKE_FLAGS -DHR_ONEDNN=$ONEDNN" PIP_DISABLE_PIP_VERSION_CHECK=1
# Unless told, pip's build would call the same compiler by another name.
export CC=${CC:-cc}
passed=0 skipped=0

check() {
    "$@"
    echo "ok: ${*/#$work\//}"
    passed=$((passed + 1))
}

oldest_build_requirements() {
    sed -n 's/^requires = //p' source/pyproject.toml | grep -o '[a-z-]*>=[0-9.]*' | sed 's/>=/==/' |
        sed '/^numpy/s/$/; python_version < "3.13"/'
}

build_everything() {
    mkdir source
    git -C "$checkout" ls-files -zco --exclude-standard |
        tar -c -C "$checkout" --null --ignore-failed-read -T - | tar -x -C source
    git -C source init -q
    git -C source add -A
    git -C source -c user.name=test -c user.email=test@localhost commit -qm "The working tree"
    python3 -m venv from-git
    oldest_build_requirements >oldest.txt
    # pip took the first name until 25.3.
    PIP_CONSTRAINT=$work/oldest.txt PIP_BUILD_CONSTRAINT=$work/oldest.txt \
        from-git/bin/pip install -q "git+file://$work/source"

    for found in "$checkout"/.deps/onednn{-threadpool,}; do
        [ ! -d "$found" ] || export HR_ONEDNN_ROOT=${HR_ONEDNN_ROOT:-$found}
    done
    export HR_ONNXRUNTIME_ROOT=${HR_ONNXRUNTIME_ROOT:-$checkout/.deps/onnxruntime}
    make -C source install dist PREFIX="$work/prefix" PYTHON="$work/from-git/bin/python" >make.log 2>&1 ||
        { tail -n 50 make.log; false; }
    mv source/dist/*.whl .
    mkdir unpacked
    tar -x -C unpacked --strip-components 1 -f source/dist/*.tar.gz
    mv prefix moved
    cp source/examples/{classify.c,demo/labels.txt,demo/fashion.onnx,demo/pictures/bag.png} .
    cp -r source/tests/install/{consumer,use_*.py} .
    rm -rf source
}

tool_classifies() {
    "$1/bin/headrace" run fashion.onnx -i bag.png --labels labels.txt --top 1 | grep -i bag >/dev/null
}

# Each library whose name matches $2 comes from inside the installation.
carries() {
    ldd "$1/bin/headrace" | awk -v names="$2" -v root="$1/" '
        $1 ~ names { found++; if (index($3, root) != 1) { print; exit 1 } }
        END { if (!found) exit 1 }'
}

has_licences() {
    local folder=$1/share/doc/headrace name
    test -s "$folder/LICENSE"
    [ "$ONEDNN" = OFF ] || grep -rq "Apache" "$folder/onednn"
    for name in jansson tiff libcsv libexif; do
        grep -qi copyright "$folder/$name/copyright"
        grep -q "apt-get source $name=" "$folder/THIRD-PARTY"
    done
    grep -q "LESSER GENERAL" "$folder/common-licenses/LGPL-2.1"
    test -z "$(find "$1" -name 'libjbig*')"
}

has_manuals() {
    grep -q "^.SH RUN" "$1/share/man/man1/headrace.1"
    test -s "$1/share/bash-completion/completions/headrace"
    test -s "$1/share/zsh/site-functions/_headrace"
    test -s "$1/share/fish/vendor_completions.d/headrace.fish"
}

is_versioned() {
    objdump -p "$1/lib/libheadrace.so" | grep -E "SONAME +libheadrace\.so\.[0-9]+$" >/dev/null
}

exports_only_hr() {
    nm -D --defined-only "$1/lib/libheadrace.so" | awk '$3 !~ /^hr_/ { print; exit 1 }'
}

header_compiles() {
    local strict=(-fsyntax-only -Wall -Wextra -pedantic -Werror "$1/include/headrace.h")
    cc -x c -std=c11 "${strict[@]}"
    c++ -x c++ -std=c++11 "${strict[@]}"
    printf '#include <headrace.h>\nint main() { return !hr_version(); }\n' |
        c++ -x c++ - -I"$1/include" -L"$1/lib" -lheadrace -o from-c++
}

finds_trousers() {
    "$1" fashion.onnx | sort -k3 -n | tail -n 1 | grep -q "^class 1:"
}

pkg_config_links() {
    local -x PKG_CONFIG_PATH=$1/lib/pkgconfig
    # shellcheck disable=SC2046
    cc classify.c $(pkg-config --cflags --libs headrace) -Wl,-rpath,"$(pkg-config --variable=libdir headrace)" -o classify
    finds_trousers ./classify
}

find_package_links() {
    rm -rf consumer/build
    cmake -S consumer -B consumer/build -DCMAKE_PREFIX_PATH="$1" -DSOURCE="$work/classify.c" >/dev/null
    cmake --build consumer/build >/dev/null
    finds_trousers consumer/build/classify
}

package_runs() {
    "$1/bin/python" use_package.py fashion.onnx bag.png
}

needs_only_numpy() {
    test "$("$1/bin/pip" freeze | grep -o '^[a-z]*' | xargs)" = "headrace numpy"
}

plugin_runs() {
    "$1/bin/pip" install -q onnxruntime
    "$1/bin/python" use_plugin.py fashion.onnx
}

cd "$work"
build_everything
bundled='headrace|dnnl|jansson|zip|cpuinfo|jpeg|png|tiff|jbig|webp|gif|exif|csv'
for root in "$work"/{moved,unpacked}; do
    for property in tool_classifies has_manuals is_versioned exports_only_hr header_compiles \
        pkg_config_links find_package_links; do
        check $property "$root"
    done
done
check carries "$work/moved" headrace
check carries "$work/unpacked" "$bundled"
check has_licences "$work/unpacked"
check test -f headrace-*-cp310-abi3-manylinux_*.whl
environments=("$work/from-git")
for python in ${PYTHONS:-python3}; do
    root=$work/from-wheel-${#environments[@]}
    "$python" -m venv "$root"
    "$root/bin/pip" install -q ./*.whl
    environments+=("$root")
done
for root in "${environments[@]}"; do
    package=$("$root/bin/python" -c 'import headrace; print(*headrace.__path__)')
    check needs_only_numpy "$root"
    check package_runs "$root"
    check tool_classifies "$root"
    check has_manuals "$root"
    check carries "$package" "$bundled"
    check has_licences "$package"
    if [ "$root" = "$work/from-git" ]; then
        continue
    elif [ -d "$HR_ONNXRUNTIME_ROOT" ] && [ ! -d "$root/lib/python3.10" ]; then
        check plugin_runs "$root"
    else
        echo "skipped: the plugin, which needs ONNX Runtime's headers, and its 1.24, which needs Python 3.11"
        skipped=$((skipped + 1))
    fi
done
echo "install: $passed passed, $skipped skipped, 0 failed"
