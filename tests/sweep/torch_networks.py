"""Exports tiny networks of the families that ONNX Runtime's transformer optimizer knows.

A file's name starts with the optimizer's model type.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import torch
import transformers as hf

ENCODER = {
    "hidden_size": 32,
    "num_attention_heads": 4,
    "num_hidden_layers": 2,
    "intermediate_size": 48,
}
WORDS = {"vocab_size": 50}
SEQ2SEQ = {
    "d_model": 32,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_ffn_dim": 48,
    "decoder_ffn_dim": 48,
}
HEADS = {"encoder_attention_heads": 4, "decoder_attention_heads": 4}


class Named(torch.nn.Module):
    def __init__(self, network, names):
        super().__init__()
        self.network, self.names = network, names

    def forward(self, *inputs):
        return self.network(**dict(zip(self.names, inputs, strict=True)))[0]


def networks():
    ids = torch.randint(3, 50, (2, 6))
    text = {"input_ids": ids, "attention_mask": torch.tensor([[1] * 6, [1] * 4 + [0] * 2])}
    pairs = text | {"decoder_input_ids": ids[:, :3]}
    image = {"pixel_values": torch.randn(2, 3, 16, 16)}
    yield "bert", hf.BertConfig(**ENCODER, **WORDS), text | {"token_type_ids": ids % 2}
    yield (
        "bert-distil",
        hf.DistilBertConfig(dim=32, n_heads=4, n_layers=2, hidden_dim=48, **WORDS),
        text,
    )
    yield "gpt2", hf.GPT2Config(n_embd=32, n_head=4, n_layer=2, use_cache=False, **WORDS), text
    yield "gpt_neox", hf.GPTNeoXConfig(**ENCODER, use_cache=False, **WORDS), text
    yield (
        "qwen3",
        hf.Qwen3Config(**ENCODER, num_key_value_heads=2, head_dim=8, use_cache=False, **WORDS),
        text,
    )
    yield "bart", hf.BartConfig(**SEQ2SEQ, **HEADS, use_cache=False, **WORDS), pairs
    yield (
        "t5",
        hf.T5Config(
            d_model=32, d_kv=8, d_ff=48, num_layers=1, num_heads=4, use_cache=False, **WORDS
        ),
        pairs,
    )
    yield "clip", hf.CLIPVisionConfig(**ENCODER, image_size=16, patch_size=8), image
    yield "vit", hf.ViTConfig(**ENCODER, image_size=16, patch_size=8), image
    yield (
        "swin",
        hf.SwinConfig(image_size=16, embed_dim=32, depths=[2], num_heads=[4], window_size=2),
        image,
    )


def main():
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    hf.logging.set_verbosity_error()
    torch.manual_seed(0)
    for name, config, feeds in networks():
        config.initializer_range = 0.2
        network = Named(
            hf.AutoModel.from_config(config, attn_implementation="eager"), list(feeds)
        ).eval()
        free = {
            key: {0: "batch"} | ({1: f"length{x.shape[1]}"} if x.ndim == 2 else {})
            for key, x in feeds.items()
        }
        torch.onnx.export(
            network,
            tuple(feeds.values()),
            folder / f"{name}.onnx",
            input_names=list(feeds),
            dynamic_axes=free,
            opset_version=17,
            dynamo=False,
        )
        np.savez(folder / f"{name}.npz", **{key: x.numpy() for key, x in feeds.items()})


if __name__ == "__main__":
    main()
