"""Runs a Python program after headrace.patch_onnxruntime()."""

import os
import runpy
import sys

from ._patch import patch_onnxruntime

USAGE = "usage: python -m headrace.patch (SCRIPT | -m MODULE) [ARGUMENT...]"


def main() -> None:
    arguments = sys.argv[1:]
    if arguments[:1] in (["-h"], ["--help"]):
        print(USAGE)
        return
    is_module = arguments[:1] == ["-m"]
    sys.argv = arguments[is_module:]
    if not sys.argv or sys.argv[0].startswith("-"):
        sys.exit(USAGE)
    if not is_module and not os.path.exists(sys.argv[0]):
        sys.exit(f"headrace.patch: there is no script {sys.argv[0]!r}")
    patch_onnxruntime()
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        return
    # Python puts a script's folder where it has put the current one.
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
