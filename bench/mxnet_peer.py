"""Times headrace against MXNet, with oneDNN and its fusions on."""

from peer import main

SHAPES = {
    "cifar-resnet20/cifar_resnet20_v1-symbol.json": (1, 3, 32, 32),
    "cifar-resnet20/cifar_resnet20_v2-symbol.json": (1, 3, 32, 32),
    "lffd-head": (1, 3, 480, 640),
    "mnist-mlp": (1, 1, 28, 28),
    "mobileface-v1": (1, 1, 100, 100),
}

if __name__ == "__main__":
    main("mxnet", SHAPES)
