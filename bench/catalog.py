"""The models that export.py makes, and where they and the ready-made ones are kept."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("HEADRACE_MODEL_CACHE", ROOT / ".deps" / "models"))
MODELS = Path(os.environ.get("HEADRACE_MODELS", ROOT.parent / "shared" / "models"))


@dataclass(frozen=True)
class Recipe:
    builder: str
    """The function of networks.BUILDERS that makes the network."""
    source: str
    """The architecture's name in its library, or the model's on Hugging Face."""
    dynamo: bool = False
    """Whether torch.export is the exporter, rather than TorchScript."""
    size: int = 224
    free_size: bool = False
    """Whether height and width are dynamic axes, besides the batch."""


RECIPES = {
    "resnet18": Recipe("torchvision", "resnet18", free_size=True),
    "resnet50": Recipe("torchvision", "resnet50", free_size=True),
    "mobilenet_v2": Recipe("torchvision", "mobilenet_v2", free_size=True),
    "efficientnet_b0": Recipe("torchvision", "efficientnet_b0", free_size=True),
    "minilm": Recipe("ready_encoder", "Xenova/all-MiniLM-L6-v2"),
    "resnet50_a1": Recipe("timm", "resnet50.a1_in1k"),
    "bert_base": Recipe("encoder", "google-bert/bert-base-uncased"),
    "alexnet": Recipe("torchvision", "alexnet"),
    "vgg11": Recipe("torchvision", "vgg11_bn"),
    "squeezenet": Recipe("torchvision", "squeezenet1_1", free_size=True),
    "googlenet": Recipe("torchvision", "googlenet"),
    "inception_v3": Recipe("torchvision", "inception_v3", size=299),
    "densenet121": Recipe("torchvision", "densenet121"),
    "resnext50": Recipe("torchvision", "resnext50_32x4d"),
    "shufflenet_v2": Recipe("torchvision", "shufflenet_v2_x1_0"),
    "mnasnet": Recipe("torchvision", "mnasnet1_0"),
    "regnet_y": Recipe("torchvision", "regnet_y_400mf"),
    "convnext_tiny": Recipe("torchvision", "convnext_tiny"),
    "mobilenet_v3": Recipe("torchvision", "mobilenet_v3_large", dynamo=True),
    "ghostnet": Recipe("timm", "ghostnet_100"),
    "efficientnet_lite": Recipe("timm", "tf_efficientnet_lite0"),
    "res2net50": Recipe("timm", "res2net50_26w_4s"),
    "resnest14": Recipe("timm", "resnest14d"),
    "mobilevit": Recipe("timm", "mobilevit_xxs", size=256),
    "swin_tiny": Recipe("timm", "swin_tiny_patch4_window7_224"),
    "mixer": Recipe("timm", "mixer_s32_224"),
    "poolformer": Recipe("timm", "poolformer_s12"),
    "seresnet18": Recipe("timm", "seresnet18", dynamo=True, free_size=True),
    "deit_tiny": Recipe("timm", "deit_tiny_patch16_224", dynamo=True),
    "convnext_v2": Recipe("timm", "convnextv2_atto", dynamo=True),
    "fcn": Recipe("segmenter", "fcn_resnet50", size=160, free_size=True),
    "deeplab_v3": Recipe("segmenter", "deeplabv3_mobilenet_v3_large", size=320, free_size=True),
    "lraspp": Recipe("segmenter", "lraspp_mobilenet_v3_large", size=320, dynamo=True),
    "ssdlite": Recipe("detector", "ssdlite320_mobilenet_v3_large", size=320),
    "faster_rcnn": Recipe(
        "detector", "fasterrcnn_mobilenet_v3_large_320_fpn", size=320, free_size=True
    ),
    "mask_rcnn": Recipe("detector", "maskrcnn_resnet50_fpn", size=256, free_size=True),
    "distilbert": Recipe("encoder", "distilbert/distilbert-base-uncased", dynamo=True),
    "reranker": Recipe("reranker", "cross-encoder/ms-marco-MiniLM-L6-v2"),
    "sentence_encoder": Recipe("sentence_encoder", "sentence-transformers/all-MiniLM-L6-v2"),
    "vit": Recipe("vit", "google/vit-base-patch16-224", dynamo=True),
    "gpt2": Recipe("gpt2", "openai-community/gpt2", dynamo=True),
    "whisper_tiny": Recipe("whisper", "openai/whisper-tiny", dynamo=True),
}
