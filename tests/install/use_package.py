"""Run by an environment that has the wheel and nothing else: use_package.py MODEL."""

import ctypes
import importlib.metadata
import sys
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

mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
for part in ("headrace", "dnnl", "jansson"):
    strays = [p for p in mapped if part in Path(p).name and not Path(p).is_relative_to(package)]
    assert not strays, strays
assert len([path for path in mapped if "libstdc++" in path]) == 1
