"""Fine-tunes small networks in PyTorch, with peft for LoRA, for compare_tuning.py.

    record_tuning.py FOLDER [NAME]...

Each case is exported with default settings by both of PyTorch's exporters.
"""

import copy
import json
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import peft
import torch
import transformers
from onnx import helper, numpy_helper
from torch import nn
from torch.nn import functional

STEPS, BATCHES, WORDS = 20, 4, 96
LORA = {"lora_rank": 4, "lora_alpha": 8}


class Case(NamedTuple):
    network: nn.Module
    batch: Callable[[], list[Any]]
    """The inputs, and then the labels or None."""
    loss: Callable[[Any, Any], Any]
    options: dict[str, Any]
    adapt: Callable[[nn.Module], nn.Module] = lambda network: network
    """What the options do to the network."""
    has_four_bits: bool = False


def mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 3))


def soft_labels():
    weights = torch.tensor([1, 3, 0.5])
    return Case(
        mlp(),
        lambda: [torch.randn(6, 8), torch.randn(6, 3).softmax(1)],
        nn.CrossEntropyLoss(weights, label_smoothing=0.1),
        {"class_weights": weights.tolist(), "label_smoothing": 0.1},
    )


def class_weights():
    weights = torch.tensor([1, 3, 0.5])
    options = {"class_weights": weights.tolist(), "label_smoothing": 0.1, "optimizer": "adamw"}
    return Case(
        mlp(),
        lambda: [torch.randn(6, 8), torch.randint(3, (6,))],
        nn.CrossEntropyLoss(weights, label_smoothing=0.1),
        options | {"lr": {"*": 0.003, "2.*": 0.03}, "weight_decay": {"*": 0.5, "*.bias": 0}},
    )


def custom():
    return Case(
        mlp(), lambda: [torch.randn(6, 8), torch.randn(6, 3)], nn.HuberLoss(), {"loss": "custom"}
    )


class Recognizer(nn.Module):
    def __init__(self):
        super().__init__()
        self.features, self.letters = nn.Conv1d(4, 16, 3, padding=1), nn.Linear(16, 6)

    def forward(self, x):
        return self.letters(self.features(x).tanh().transpose(1, 2)).softmax(-1)


def ctc():
    def batch():
        is_kept = torch.arange(5) < torch.randint(1, 6, (4, 1))
        return [torch.randn(4, 4, 12), torch.randint(1, 6, (4, 5)) * is_kept]

    def loss(y, labels):
        frames = torch.full((len(y),), y.shape[1])
        return functional.ctc_loss(y.log().transpose(0, 1), labels, frames, (labels > 0).sum(1))

    return Case(Recognizer(), batch, loss, {"loss": "ctc"})


class Tangle(nn.Module):
    """Layers that are shared, copied and tied, a temperature, and a loss with weights."""

    def __init__(self):
        super().__init__()
        self.embed, self.shared = nn.Embedding(WORDS, 16), nn.Linear(16, 16)
        block = nn.Sequential(nn.Linear(16, 16), nn.LayerNorm(16), nn.Linear(16, 16, bias=False))
        self.blocks = nn.ModuleList([block, copy.deepcopy(block)])
        self.norm, self.out = nn.LayerNorm(16), nn.Linear(16, WORDS, bias=False)
        self.out.weight = self.embed.weight
        self.logit_scale = nn.Parameter(torch.tensor(-1.0))
        self.criterion = nn.CrossEntropyLoss(torch.rand(WORDS) + 0.5)

    def forward(self, ids, wanted):
        x = self.embed(ids)
        for block in self.blocks:
            x = self.norm(self.shared(x + block(x)).tanh())
        return self.criterion((self.out(x) * self.logit_scale.exp()).transpose(1, 2), wanted)


def ties():
    def batch():
        return [torch.randint(WORDS, (4, 5)), torch.randint(WORDS, (4, 5)), None]

    def freeze(network):
        network.blocks[1].requires_grad_(False)
        return network

    return Case(Tangle(), batch, lambda y, _: y, {"loss": "output", "freeze": "blocks.1.*"}, freeze)


class Text(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask):
        # torch.export would fold the lookup of constant token types away.
        types = {"token_type_ids": input_ids % 2} if self.model.config.model_type == "bert" else {}
        return self.model(input_ids=input_ids, attention_mask=attention_mask, **types)[0]


class WithHead(nn.Module):
    def __init__(self, encoder, pool, head):
        super().__init__()
        self.encoder, self.pool, self.head = encoder, pool, head

    def forward(self, ids, mask):
        y = self.encoder(ids.flatten(0, -2), mask.flatten(0, -2)).unflatten(0, ids.shape[:-1])
        return self.head(self.pool(y, mask[..., None]))


SIZES = {
    "vocab_size": WORDS,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.2,
    "use_cache": False,
    "pad_token_id": None,
}


def bert():
    config = transformers.BertConfig(**SIZES, hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    model = transformers.BertModel(config, add_pooling_layer=False)
    for name, values in model.named_parameters():
        if name.endswith("bias"):
            nn.init.normal_(values, std=0.02)  # torch.export leaves out a bias of zeros
    return Text(model)


def sentences(*shape):
    mask = torch.arange(9) < torch.randint(4, 10, (*shape, 1))
    return [torch.randint(WORDS, (*shape, 9)), mask.long()]


def with_adapters(network, *modules):
    config = peft.LoraConfig(
        r=LORA["lora_rank"], lora_alpha=LORA["lora_alpha"], target_modules=list(modules)
    )
    return peft.inject_adapter_in_model(config, network)


def contrastive():
    def loss(y, _):
        y = functional.normalize(y, dim=-1)
        return functional.cross_entropy(y[:, 0] @ y[:, 1].T / 0.05, torch.arange(len(y)))

    def adapt(network):
        return WithHead(network, lambda y, mask: (y * mask).sum(-2) / mask.sum(-2), nn.Identity())

    return Case(
        bert(), lambda: [*sentences(4, 2), None], loss, {"loss": "contrastive", "lr": 3e-4}, adapt
    )


def encoder_lora():
    def adapt(network):
        return WithHead(
            with_adapters(network, "query", "value"), lambda y, _: y[:, 0], nn.Linear(32, 3)
        )

    options = {"lora": ["*query*", "*.value"], "head": "first_token", "classes": 3} | LORA
    return Case(
        bert(),
        lambda: [*sentences(4), torch.randint(3, (4,))],
        nn.CrossEntropyLoss(),
        options,
        adapt,
    )


def decoder_lora(has_four_bits=False):
    config = transformers.LlamaConfig(**SIZES, num_key_value_heads=2, tie_word_embeddings=True)

    def batch():
        ids, mask = sentences(4)
        return [ids, mask, torch.where(mask > 0, ids, -100)]

    return Case(
        Text(transformers.LlamaForCausalLM(config)),
        batch,
        lambda y, labels: functional.cross_entropy(y[:, :-1].transpose(1, 2), labels[:, 1:]),
        {"loss": "next_token", "lora": ["*q_proj", "*v_proj", "*down_proj"]} | LORA,
        lambda network: with_adapters(network, "q_proj", "v_proj", "down_proj"),
        has_four_bits,
    )


CASES = {
    "soft_labels": soft_labels,
    "class_weights": class_weights,
    "custom": custom,
    "ctc": ctc,
    "ties": ties,
    "contrastive": contrastive,
    "encoder_lora": encoder_lora,
    "decoder_lora": decoder_lora,
    "four_bit_lora": lambda: decoder_lora(has_four_bits=True),
}

STEP, BLOCK = 1 / 16, 32


@torch.no_grad()
def round_to_four_bits(network):
    for name, values in network.named_parameters():
        if "_proj" in name:
            values.copy_((values / STEP).round().clamp(-8, 7) * STEP)


def store_in_four_bits(path):
    """Each product with weights that round_to_four_bits has rounded becomes a MatMulNBits."""
    model = onnx.load(path)
    stored = {each.name: each for each in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type != "MatMul" or node.input[1] not in stored:
            continue
        codes = numpy_helper.to_array(stored[node.input[1]]).T / STEP + 8
        if (codes != codes.round()).any():
            continue
        blocks = codes.astype(np.uint8).reshape(len(codes), -1, BLOCK)
        scales = np.full(blocks.shape[:2], STEP, np.float32)
        name = node.input[1]
        stored[name].CopyFrom(
            numpy_helper.from_array(blocks[..., ::2] | blocks[..., 1::2] << 4, name)
        )
        model.graph.initializer.append(numpy_helper.from_array(scales, f"{name}_scales"))
        node.input.append(f"{name}_scales")
        node.op_type, node.domain = "MatMulNBits", "com.microsoft"
        sizes = {"N": len(codes), "K": codes.shape[1], "bits": 4, "block_size": BLOCK}
        node.attribute.extend(helper.make_attribute(*entry) for entry in sizes.items())
    assert any(node.op_type == "MatMulNBits" for node in model.graph.node)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    del model.graph.value_info[:]
    onnx.save(model, path)


def option_for(value, name):
    """That of the last pattern that matches."""
    if not isinstance(value, dict):
        return value
    return [each for pattern, each in value.items() if Path(name).match(pattern)][-1]


def train(case, network, batches):
    options = {"lr": 0.003, "weight_decay": 0} | case.options
    groups = [
        {"params": [values]}
        | {key: option_for(options[key], name) for key in ("lr", "weight_decay")}
        for name, values in network.named_parameters()
        if values.requires_grad
    ]
    optimizer, losses = torch.optim.AdamW(groups), []
    for step in range(STEPS):
        *inputs, labels = batches[step % BATCHES]
        optimizer.zero_grad()
        (loss := case.loss(network(*inputs), labels)).backward()
        optimizer.step()
        losses.append(loss.item())
    return options, losses


def record(folder, make_case):
    torch.manual_seed(0)
    case = make_case()
    batches = [case.batch() for _ in range(BATCHES)]
    folder.mkdir(parents=True, exist_ok=True)
    is_text = isinstance(case.network, Text)
    sample = tuple(x.flatten(0, -2) if is_text else x for x in batches[0][:-1])
    if case.has_four_bits:
        round_to_four_bits(case.network)
    for name, dynamo in ("torchscript", False), ("export", True):
        path = folder / f"{name}.onnx"
        names = ["input_ids", "attention_mask"] if is_text else None
        torch.onnx.export(
            case.network.eval(),
            sample,
            path,
            dynamo=dynamo,
            input_names=names,
            external_data=False,
            verbose=False,
        )
        if case.has_four_bits:
            store_in_four_bits(path)
    network = case.adapt(case.network)
    new = {
        name.replace(".default", "").removeprefix("encoder."): values.detach().numpy().copy()
        for name, values in network.named_parameters()
        if "lora_" in name or name.startswith("head.")
    }
    np.savez(folder / "new.npz", **new)
    columns = [torch.stack(each) for each in zip(*batches, strict=True) if each[0] is not None]
    np.savez(folder / "batches.npz", *columns)
    options, losses = train(case, network, batches)
    count = sum(values.numel() for values in network.parameters() if values.requires_grad)
    results = {"options": options, "losses": losses, "trained": count}
    (folder / "results.json").write_text(json.dumps(results))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for case_name in sys.argv[2:] or CASES:
        record(Path(sys.argv[1], case_name), CASES[case_name])
