"""Makes a manylinux wheel, with private copies of its libraries and their licences."""

import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from licences import UNPACKED, LicenceError, add_licences

# Inside the package, whose folder is the prefix of an ordinary installation.
BUNDLED = "lib/bundled"
# Our copy of oneDNN asks libheadrace_cxxabi.so for this symbol version (see cmake/OneDNN.cmake).
# auditwheel would take it for a demand on the system, so it sees the version under another name.
ONEDNN = "headrace/lib/headrace/libheadrace_dnnl.so.3"
OWN_VERSION, MASKED_VERSION = b"\0CXXABI_1.3.15\0", b"\0HRSHIM_1.3.15\0"


def run_module(*arguments: str | Path, **variables: str) -> None:
    subprocess.run([sys.executable, "-m", *arguments], check=True, env=os.environ | variables)


def stage_libraries(folder: Path) -> None:
    """Fills the folder that auditwheel searches before the system's."""
    folder.mkdir()
    # Copies, since each looks for its neighbours in its own folder first.
    for library in UNPACKED.glob("usr/lib/*-linux-*/*.so.*"):
        shutil.copy(library, folder, follow_symlinks=False)
    stand_in = folder / "libheadrace_no_jbig.so"
    compiler = shlex.split(os.environ.get("CC", "cc"))
    source = Path(__file__).with_name("no_jbig.c")
    subprocess.run([*compiler, "-shared", "-fPIC", source, "-o", stand_in], check=True)
    (folder / "libjbig.so.0").unlink(missing_ok=True)
    (folder / "libjbig.so.0").symlink_to(stand_in.name)


def mask_own_version(wheel: Path, copy: Path) -> None:
    copy.parent.mkdir()
    with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(copy, "w") as target:
        for member in source.infolist():
            content = source.read(member)
            if member.filename == ONEDNN:
                content = content.replace(OWN_VERSION, MASKED_VERSION)
            target.writestr(member, content, zipfile.ZIP_STORED)


def bundle(wheel: Path, work: Path) -> Path:
    """The new wheel, which is made in the folder `work`."""
    if not shutil.which("dpkg-query"):
        raise LicenceError("the licences of libraries can be collected only on Debian or Ubuntu")
    staged, repaired, unzipped, done = (
        work / n for n in ("libraries", "repaired", "files", "done")
    )
    stage_libraries(staged)
    masked = work / "masked" / wheel.name
    mask_own_version(wheel, masked)
    # MPI has to be the one that mpirun belongs to. The tool loads it only under mpirun.
    options = ["--exclude=libmpi*", f"--lib-sdir=/{BUNDLED}", "--zip-compression-level=0"]
    search = {"AUDITWHEEL_LD_LIBRARY_PATH": str(staged)}
    run_module("auditwheel", "repair", *options, "-w", repaired, masked, **search)
    run_module("wheel", "unpack", "-d", unzipped, *repaired.iterdir())
    (files,) = unzipped.iterdir()
    if (onednn := files / ONEDNN).exists():
        onednn.write_bytes(onednn.read_bytes().replace(MASKED_VERSION, OWN_VERSION))
    package = files / "headrace"
    add_licences(package, sorted((package / BUNDLED).iterdir()))
    done.mkdir()
    run_module("wheel", "pack", "-d", done, files)
    return next(done.iterdir())
