"""Run by an environment that has the wheel and nothing else: use_package.py MODEL IMAGE."""

import ctypes
import importlib.metadata
import struct
import sys
import zlib
from pathlib import Path

# As any extension in C++ would, and before the package can bring a newer one.
ctypes.CDLL("libstdc++.so.6", ctypes.RTLD_GLOBAL)

import numpy as np  # noqa: E402

import headrace  # noqa: E402

package = Path(headrace.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert headrace.__version__ == importlib.metadata.version("headrace")
assert (package / "py.typed").exists()

trousers = np.zeros((1, 1, 28, 28), np.float32)
trousers[..., 9:13] = trousers[..., 15:19] = 0.8
for kernels in ["all", "onednn"] if headrace.library_info()["onednn"] else ["all"]:
    (scores,) = headrace.load(sys.argv[1], kernels=kernels).run(trousers).values()
    assert scores.argmax() == 1, scores

model = headrace.load(sys.argv[1])
(scores,) = model.run(headrace.load_image(sys.argv[2], model)).values()
assert scores.argmax() == 8, scores


def load_grey_tiff(compression, bits, strip):
    fields = {256: 28, 257: 28, 258: bits, 259: compression, 262: 1, 273: 8, 279: len(strip)}
    directory = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in fields.items())
    content = struct.pack("<2sHI", b"II", 42, 8 + len(strip)) + strip
    Path("grey.tif").write_bytes(content + struct.pack("<H", len(fields)) + directory + bytes(4))
    return headrace.load_image("grey.tif", model)


DEFLATE, JBIG = 8, 34661
pixels = (trousers * 255).astype(np.uint8).tobytes()
(scores,) = model.run(load_grey_tiff(DEFLATE, 8, zlib.compress(pixels))).values()
assert scores.argmax() == 1, scores
try:
    load_grey_tiff(JBIG, 1, bytes(32))
except headrace.Error as error:
    assert "no JBIG decoder" in str(error), error
else:
    raise AssertionError("an image with JBIG compression was not refused")

mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
for part in ("headrace", "dnnl", "jansson", "tiff", "jbig"):
    strays = [p for p in mapped if part in Path(p).name and not Path(p).is_relative_to(package)]
    assert not strays, strays
assert len([path for path in mapped if "libstdc++" in path]) == 1
