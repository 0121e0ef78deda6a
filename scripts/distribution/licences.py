"""The licences of other projects' code in a wheel, from the Debian packages that it came from."""

import platform
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

UNPACKED = Path(__file__).parents[2] / ".deps" / "root"

# The shared libraries that may ship beside MIT code. Read a library's terms before adding it.
ACCEPTED = {
    "libLerc": "Apache-2.0",
    "libOpenCL": "BSD-2-Clause",
    "libbz2": "bzip2-1.0.6",
    "libcpuinfo": "BSD-2-Clause",
    "libcrypto": "Apache-2.0",
    "libcsv": "LGPL-2.1-or-later",
    "libdeflate": "MIT",
    "libdnnl": "Apache-2.0",
    "libexif": "LGPL-2.1-or-later",
    "libgif": "MIT",
    "libgomp": "GPL-3.0-or-later WITH GCC-exception-3.1",
    "libjansson": "MIT",
    "libjpeg": "IJG AND BSD-3-Clause AND Zlib",
    "liblzma": "public domain, or 0BSD",
    "libpng16": "libpng-2.0",
    "libsharpyuv": "BSD-3-Clause",
    "libtiff": "libtiff",
    "libwebp": "BSD-3-Clause",
    "libwebpdemux": "BSD-3-Clause",
    "libzip": "BSD-3-Clause",
    "libzstd": "BSD-3-Clause",
}
# Code that is compiled in from headers.
HEADERS = {"stb_image.h": "MIT", "dlpack.h": "Apache-2.0"}

PREFACE = """\
This build of headrace holds the code of other projects that is listed here. The folders beside
this file have the copyright notices, and common-licenses has the texts that those refer to.
oneDNN's notices are in the folder onednn, unless it is listed here.

The shared libraries in lib/bundled come from {system}.
Only their names and search paths were changed, and you may replace any of them with a build of
your own. Their complete source is in that distribution's archive: each entry has the command that
fetches it. libheadrace_no_jbig is part of headrace.
"""


class LicenceError(Exception):
    """Something would ship whose licence is unknown, unacceptable or without its text."""


class Package(NamedTuple):
    source: str
    version: str
    homepage: str
    copyright: Path


def query(root: Path, *arguments: str) -> str:
    command = ["dpkg-query", f"--admindir={root}/var/lib/dpkg", *arguments]
    return subprocess.run(command, capture_output=True, text=True).stdout


def package_of(file_name: str) -> Package:
    for root in (UNPACKED, Path("/")):
        if owners := query(root, "--search", f"*/{file_name}"):
            name = re.split("[,:]", owners)[0]
            fields = "${source:Package}\n${source:Version}\n${Homepage}\n"
            source, version, homepage = query(root, "-W", "-f", fields, name).split("\n")[:3]
            notice = root / "usr/share/doc" / name / "copyright"
            if notice.exists():
                return Package(source, version, homepage, notice)
    raise LicenceError(f"no Debian package has the copyright notice of {file_name}")


def licences_of(libraries: list[Path]) -> dict[str, str]:
    """By the name that each file had before auditwheel put a hash into it."""
    found = {}
    for library in libraries:
        name = re.sub(r"-[0-9a-f]{8}(?=\.)", "", library.name)
        stem = name.partition(".")[0]
        if stem.startswith("libheadrace"):
            continue
        if stem not in ACCEPTED:
            raise LicenceError(f"{name} has no accepted licence in {Path(__file__).name}")
        found[name] = ACCEPTED[stem]
    return found


def add_licences(prefix: Path, libraries: list[Path]) -> None:
    """Writes THIRD-PARTY and the licence texts into the documentation under `prefix`."""
    folder = prefix / "share/doc/headrace"
    if any(prefix.glob("lib/headrace/*dnnl*")) and not any(folder.glob("onednn/*")):
        raise LicenceError("oneDNN's licence was not found beside its headers")
    licences = licences_of(libraries) | HEADERS
    entries = [PREFACE.format(system=platform.freedesktop_os_release()["PRETTY_NAME"])]
    texts = folder / "common-licenses"
    texts.mkdir(parents=True)
    for name, licence in licences.items():
        package = package_of(name)
        (folder / package.source).mkdir(exist_ok=True)
        for file in (package.copyright, *package.copyright.parent.glob("NOTICE*")):
            shutil.copy(file, folder / package.source)
        notice = package.copyright.read_text(errors="replace")
        cited = set(re.findall(r"common-licenses/([\w.-]*\w)", notice))
        for text in Path("/usr/share/common-licenses").iterdir():
            if text.name in cited or licence.startswith(text.name):
                shutil.copy(text, texts)
        lines = [f"{name}: {licence}", f"apt-get source {package.source}={package.version}"]
        entries.append("\n    ".join(filter(None, [*lines, package.homepage])) + "\n")
    (folder / "THIRD-PARTY").write_text("\n".join(entries))
