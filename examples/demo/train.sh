#!/bin/sh
# Trains the demo's classifier again from new weights, on Debian's dataset-fashion-mnist.
# Arguments: the path of the headrace tool, and where to write the model.
set -eu

demo=$(dirname "$0")
tool=${1:-$demo/../../build/bin/headrace}
out=${2:-$demo/fashion.onnx}
data=${FASHION_MNIST:-/usr/share/datasets/fashion-mnist}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$tool" train "$demo/fashion.onnx" --reinit '*' \
    --data "$data/train-images-idx3-ubyte.gz" --labels "$data/train-labels-idx1-ubyte.gz" \
    --val-data "$data/t10k-images-idx3-ubyte.gz" --val-labels "$data/t10k-labels-idx1-ubyte.gz" \
    --epochs 3 --batch 64 --optimizer adamw --lr 0.005 --schedule cosine --warmup-steps 200 \
    --checkpoint "$scratch/checkpoint" -o "$out"
