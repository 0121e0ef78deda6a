"""Chats with a language model.

    pip install tokenizers jinja2
    python examples/chat.py model.onnx FOLDER

FOLDER has the model's tokenizer.json and tokenizer_config.json, as Hugging Face publishes them.
"""

import argparse
import json
import sys
from pathlib import Path

from jinja2 import sandbox  # type: ignore[import-not-found]
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import headrace


def main() -> None:
    parser = argparse.ArgumentParser(description="Chats with a language model.")
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--temperature", type=float, default=0.2)
    parser.add_argument("--max-new-tokens", type=int, default=256)
    arguments = parser.parse_args()

    model = headrace.load(arguments.model)
    tokenizer = Tokenizer.from_file(str(arguments.folder / "tokenizer.json"))
    config = json.loads((arguments.folder / "tokenizer_config.json").read_text("utf-8"))
    text = config.get("chat_template") or (arguments.folder / "chat_template.jinja").read_text(
        "utf-8"
    )
    template = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True
    ).from_string(text)
    special = {name: config.get(name) for name in ("bos_token", "eos_token")}

    messages = []
    print("> ", end="", flush=True)
    for line in sys.stdin:
        messages.append({"role": "user", "content": line.strip()})
        prompt = template.render(messages=messages, add_generation_prompt=True, **special)
        stream, answer = DecodeStream(skip_special_tokens=True), ""
        for token in headrace.generate(
            model,
            tokenizer.encode(prompt, add_special_tokens=False).ids,
            max_new_tokens=arguments.max_new_tokens,
            temperature=arguments.temperature,
            top_p=0.9,
            stop_tokens=tokenizer.token_to_id(special["eos_token"]),
        ):
            piece = stream.step(tokenizer, token) or ""
            print(piece, end="", flush=True)
            answer += piece
        messages.append({"role": "assistant", "content": answer})
        print("\n> ", end="", flush=True)


if __name__ == "__main__":
    main()
