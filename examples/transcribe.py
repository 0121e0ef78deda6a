"""Transcribes speech with Whisper, 30 seconds at a time.

    pip install tokenizers
    optimum-cli export onnx --model openai/whisper-tiny FOLDER
    python examples/transcribe.py FOLDER speech.wav

The sound is 16-bit PCM at 16 kHz.
"""

import argparse
import json
import wave
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import headrace

RATE, WINDOW, HOP, FRAMES = 16000, 400, 160, 3000


def read_sound(path: Path) -> np.ndarray:
    with wave.open(str(path)) as file:
        if (file.getframerate(), file.getsampwidth()) != (RATE, 2):
            raise SystemExit(f"{path}: expected 16-bit samples at {RATE} Hz")
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        return np.asarray(samples.reshape(-1, file.getnchannels()).mean(1) / 32768)


def mel_filters(count: int) -> np.ndarray:
    """Triangles of equal area on Slaney's scale, which is logarithmic above 1 kHz."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2000) / step, count + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * step))
    bins = np.fft.rfftfreq(WINDOW, 1 / RATE)
    return np.array(
        [
            np.interp(bins, edges[i : i + 3], [0, 2 / (edges[i + 2] - edges[i]), 0])
            for i in range(count)
        ]
    )


def log_mel(sound: np.ndarray, count: int) -> np.ndarray:
    padded = np.pad(np.pad(sound, (0, FRAMES * HOP - len(sound))), WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[::HOP][:FRAMES]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1])) ** 2
    levels = np.log10(np.maximum(mel_filters(count) @ power.T, 1e-10))
    return np.asarray((np.maximum(levels, levels.max() - 8)[None] + 4) / 4, np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description="Transcribes speech with Whisper.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("sound", type=Path)
    parser.add_argument("--language", default="en")
    arguments = parser.parse_args()

    encoder = headrace.load(arguments.folder / "encoder_model.onnx")
    decoder = headrace.load(arguments.folder / "decoder_model_merged.onnx")
    tokenizer = Tokenizer.from_file(str(arguments.folder / "tokenizer.json"))
    bands = json.loads((arguments.folder / "config.json").read_text())["num_mel_bins"]
    settings = json.loads((arguments.folder / "generation_config.json").read_text())
    task = [arguments.language, "transcribe"] if settings.get("is_multilingual") else []
    prompt = [
        tokenizer.token_to_id(f"<|{name}|>")
        for name in ("startoftranscript", *task, "notimestamps")
    ]

    sound = read_sound(arguments.sound)
    for start in range(0, len(sound), FRAMES * HOP):
        features = log_mel(sound[start : start + FRAMES * HOP], bands)
        tokens = headrace.generate(
            decoder,
            prompt,
            max_new_tokens=224,
            stop_tokens=settings["eos_token_id"],
            suppress_tokens=settings["suppress_tokens"],
            inputs={"encoder_hidden_states": encoder.run(features)["last_hidden_state"]},
        )
        print(tokenizer.decode(list(tokens)).strip())


if __name__ == "__main__":
    main()
