"""Fine-tunes what record_tuning.py exported, and holds the losses to PyTorch's.

    compare_tuning.py FOLDER [NAME]...

Each loss may be off by 1e-3 of the first. The same number of values must be trained, and ONNX
Runtime must get the trainer's loss from the saved file.
"""

import json
import math
import struct
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
import onnxruntime

import headrace

TOLERANCE = 1e-3


def start_from(trainer, arrays, path):
    """Gives new parameters PyTorch's values, by way of a checkpoint."""
    trainer.save_checkpoint(path)
    content = path.read_bytes()
    (length,) = struct.unpack_from("<Q", content)
    header, data = json.loads(content[8 : 8 + length]), bytearray(content[8 + length :])
    for name, values in arrays.items():
        assert list(values.shape) == header[name]["shape"]
        data[slice(*header[name]["data_offsets"])] = values.tobytes()
    parts = [data[slice(*each["data_offsets"])] for each in header.values() if "shape" in each]
    header["__metadata__"]["checksum"] = str(sum(map(zlib.crc32, parts)) % 2**32)
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    trainer.load_checkpoint(path)


def huber(y, labels):
    errors = y - labels
    slopes = errors.clip(-1, 1)
    return (slopes * (errors - slopes / 2)).mean(), slopes / y.size


def step(trainer, inputs, labels):
    if trainer.info["loss"] != "custom":
        return trainer.step(inputs, labels).loss
    ((name, y),) = trainer.forward(inputs).items()
    loss, gradient = huber(y, labels)
    trainer.backward({name: gradient})
    return loss


def error_in_onnxruntime(model, trainer, options, inputs, folder):
    """Against a trainer of the same state, which shows its outputs through the custom loss."""
    trainer.save(folder / "saved.onnx")
    trainer.save_checkpoint(folder / "state")
    changes = {"loss": "custom", "class_weights": None}
    if options.get("loss") == "contrastive":
        changes["head"], inputs = "mean", tuple(x.reshape(-1, x.shape[-1]) for x in inputs)
    if options.get("loss") == "output":
        changes = {}
    twin = headrace.Trainer(model, **options | changes)
    twin.load_checkpoint(folder / "state")
    own = (
        next(iter(twin.forward(inputs, False).values())) if changes else twin.evaluate(inputs).loss
    )
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "saved.onnx", settings)
    feeds = {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=True)}
    return np.abs(session.run(None, feeds)[0] - own).max() / np.abs(own).max()


def compare(model, scratch):
    expected = json.loads((model.parent / "results.json").read_text())
    options = expected["options"] | {"threads": 1}
    trainer = headrace.Trainer(model, **options)
    start_from(trainer, np.load(model.parent / "new.npz"), scratch / "start")
    batches = list(zip(*np.load(model.parent / "batches.npz").values(), strict=True))
    count, losses = len(trainer.inputs), []
    for number in range(len(expected["losses"])):
        batch = batches[number % len(batches)]
        losses.append(step(trainer, batch[:count], batch[count] if len(batch) > count else None))
    error = np.abs(np.subtract(losses, expected["losses"])).max() / expected["losses"][0]
    trained = sum(math.prod(p["shape"]) for p in trainer.info["parameters"] if p["trained"])
    saved = error_in_onnxruntime(model, trainer, options, batches[0][:count], scratch)
    print(
        f"{model.parent.name}, {model.stem}: the loss goes from {losses[0]:.4f} to "
        f"{losses[-1]:.4f}, "
        f"within {error:.0e} of PyTorch's; {trained} values are trained (PyTorch: "
        f"{expected['trained']}); ONNX Runtime is within {saved:.0e}"
    )
    return error <= TOLERANCE and trained == expected["trained"] and saved <= TOLERANCE / 10


if __name__ == "__main__":
    root = Path(sys.argv[1])
    folders = [root / name for name in sys.argv[2:]] or sorted(root.iterdir())
    with tempfile.TemporaryDirectory() as temporary:
        results = [
            compare(model, Path(temporary))
            for each in folders
            for model in sorted(each.glob("*.onnx"))
        ]
    sys.exit(not results or not all(results))
