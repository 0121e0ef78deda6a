#!/bin/sh
# Makes an environment with PyTorch in the folder $1, for exporting the benchmark's models.
set -eu
cd "$(dirname "$0")/.."
if conda=$(scripts/conda.sh); then
    # PyPI's PyTorch for Linux brings several gigabytes of CUDA, so conda-forge's comes first.
    rm -rf "$1"
    "$conda" create -q -y -p "$1" --override-channels -c conda-forge \
        python=3.11 pytorch-cpu torchvision pip
else
    python3 -m venv "$1"
    "$1/bin/python" -m pip install -q torch torchvision
fi
"$1/bin/python" -m pip install -q timm transformers peft onnx onnxscript pillow
