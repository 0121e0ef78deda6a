#!/bin/sh
# Classifies the sample pictures. The argument is the path of the headrace tool.
set -eu

demo=$(dirname "$0")
tool=${1:-$demo/../../build/bin/headrace}

for picture in "$demo"/pictures/*.png; do
    echo "$tool run $demo/fashion.onnx -i $picture --top 3 --labels $demo/labels.txt"
    "$tool" run "$demo/fashion.onnx" -i "$picture" --top 3 --labels "$demo/labels.txt"
    echo
done
