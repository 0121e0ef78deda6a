"""Whole networks: name -> (a function that makes the Gluon block, the shape of its input)."""

from functools import partial

import mxnet as mx
from mxnet.gluon.model_zoo import vision


def gluoncv(name, **settings):
    from gluoncv import model_zoo

    return model_zoo.get_model(name, **settings)


def face_proposals():
    """The first stage of MTCNN, with an upsampled and cropped branch as in RetinaFace."""
    sym = mx.sym
    first = sym.Convolution(sym.var("data"), kernel=(3, 3), num_filter=8, name="conv1")
    x = sym.LeakyReLU(first, act_type="prelu", name="prelu1")
    x = sym.Pooling(x, kernel=(2, 2), stride=(2, 2), pooling_convention="full", name="pool1")
    x = sym.Convolution(x, kernel=(3, 3), pad=(1, 1), num_filter=8, name="conv2")
    x = sym.BatchNorm(x, name="bn2")
    x = sym.Crop(sym.UpSampling(x, scale=2, sample_type="nearest"), first) + first
    scores = sym.Convolution(x, kernel=(1, 1), num_filter=4, name="scores")
    chances = sym.SoftmaxOutput(scores.reshape((0, 2, -1, 0)), multi_output=True, name="prob1")
    return sym.Group([chances, sym.Convolution(x, kernel=(1, 1), num_filter=4, name="boxes")])


ZOO = [
    "alexnet",
    "vgg11_bn",
    "resnet18_v1",
    "resnet50_v2",
    "squeezenet1.0",
    "densenet121",
    "mobilenet0.5",
    "mobilenetv2_0.5",
]
CLASSIFIERS = ["resnet18_v1b", "resnext50_32x4d", "mobilenetv3_small", "resnest14", "darknet53"]
DETECTORS = ["ssd_512_mobilenet1.0_voc", "yolo3_mobilenet0.25_voc"]
SEGMENTERS = ["fcn_resnet50_voc", "psp_resnet50_ade", "deeplab_resnet50_ade"]

blocks = {name: (partial(vision.get_model, name), (2, 3, 224, 224)) for name in ZOO}
blocks["inceptionv3"] = (vision.inception_v3, (1, 3, 299, 299))
for name in CLASSIFIERS:
    blocks[name] = (partial(gluoncv, name), (8 if "resnest" in name else 2, 3, 224, 224))
for name in DETECTORS:
    blocks[name] = (partial(gluoncv, name, pretrained_base=False), (1, 3, 256, 288))
for name in SEGMENTERS:
    blocks[name] = (partial(gluoncv, name, pretrained_base=False, crop_size=96), (4, 3, 96, 96))

# The folder and prefix of each published model, its input's shape, and the range of its values.
published = [
    ("cifar-resnet20/cifar_resnet20_v1", (2, 3, 32, 32), (-2, 2)),
    ("cifar-resnet20/cifar_resnet20_v2", (2, 3, 32, 32), (-2, 2)),
    ("lffd-head/lffd-head", (1, 3, 160, 200), (0, 255)),
    ("mnist-mlp/mlp", (3, 1, 28, 28), (0, 1)),
    ("mobileface-v1/MobileFace_Identification_V1", (2, 1, 100, 100), (-1, 1)),
]
