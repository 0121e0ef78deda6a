"""pip's build backend: scikit-build-core, and then the bundling of libraries by auditwheel.

With HR_PORTABLE_WHEEL set, a wheel that cannot carry its libraries is an error. Otherwise it is
for this machine only, and uses the libraries that are installed here.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403 (the other hooks)

from bundle import bundle
from licences import UNPACKED, LicenceError


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, list[str] | str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    if not has_headers and subprocess.call(["scripts/packages.sh", "python3-dev"]):
        sys.exit(1)
    with tempfile.TemporaryDirectory() as folder:
        wheel = Path(folder, build.build_wheel(folder, config_settings, metadata_directory))
        try:
            wheel = bundle(wheel, Path(folder))
        except LicenceError as error:
            # Unpacked libraries go away with pip's copy of the source.
            if os.environ.get("HR_PORTABLE_WHEEL") or UNPACKED.exists():
                sys.exit(f"wheel: {error}")
            print(f"wheel: {error}, so this wheel uses the libraries of this machine")
        shutil.move(wheel, Path(wheel_directory, wheel.name))
    return wheel.name
