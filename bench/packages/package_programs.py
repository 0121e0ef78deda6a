"""What a user of each package would write.

A program imports its package and reads its input, and returns the work that is timed: opening the
models and using them. That gives its answers as arrays. With `short`, the input is small.
"""

from __future__ import annotations

import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Work = Callable[[], list[Any]]
RATE = 16000


def _sentences(data: Path, count: int) -> list[str]:
    return (data / "sentences.txt").read_text().splitlines()[:count]


def _speech(data: Path, seconds: int) -> Any:
    return np.resize(np.load(data / "speech.npy"), seconds * RATE)


def _text(strings: Any) -> Any:
    return np.frombuffer("\n".join(strings).encode(), np.uint8)


def _spans(found: list[dict[str, int]]) -> list[Any]:
    assert found, "no speech was found"
    return [np.array([[span["start"], span["end"]] for span in found])]


def rapidocr(data: Path, short: bool) -> Work:
    import skimage.data
    from rapidocr import RapidOCR

    page = np.repeat(skimage.data.page()[..., None], 3, axis=2)
    pages = [page] if short else [page, page[:120], page[:, :300]]

    def work() -> list[Any]:
        reader = RapidOCR(params={"Global.log_level": "error"})
        results = [reader(image) for image in pages]
        return [x for r in results for x in (_text(r.txts), r.boxes, np.array(r.scores))]

    return work


def magika(data: Path, short: bool) -> Work:
    from magika import Magika

    everything = sorted(Path(sysconfig.get_path("platlib"), "sklearn").rglob("*.*"))
    paths = [path for path in everything if path.is_file() and path.suffix != ".pyc"]
    paths = paths[:: 60 if short else 3]

    def work() -> list[Any]:
        results = Magika().identify_paths(paths)
        return [_text(r.output.label for r in results), np.array([r.score for r in results])]

    return work


def fastembed(data: Path, short: bool) -> Work:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name, texts = "Xenova/all-MiniLM-L6-v2", _sentences(data, 8 if short else 200)
    source = ModelSource(hf=name)
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, source, 384, "model.onnx")

    def work() -> list[Any]:
        model = TextEmbedding(name, str(data), specific_model_path=str(data / "minilm"))
        return [np.array(list(model.embed(texts)))]

    return work


def silero_vad(data: Path, short: bool) -> Work:
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    audio = torch.from_numpy(_speech(data, 15 if short else 240))
    return lambda: _spans(get_speech_timestamps(audio, load_silero_vad(onnx=True)))


def faster_whisper_vad(data: Path, short: bool) -> Work:
    from faster_whisper.vad import VadOptions, get_speech_timestamps

    audio = _speech(data, 15 if short else 600)
    options = VadOptions(min_silence_duration_ms=300, speech_pad_ms=30)
    return lambda: _spans(get_speech_timestamps(audio, options))


def piper_tts(data: Path, short: bool) -> Work:
    from piper import PiperVoice, SynthesisConfig

    text = " ".join(_sentences(data, 1 if short else 4))
    without_noise = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)

    def work() -> list[Any]:
        voice = PiperVoice.load(next((data / "piper").glob("*.onnx")))
        return [chunk.audio_float_array for chunk in voice.synthesize(text, without_noise)]

    return work


def kokoro_onnx(data: Path, short: bool) -> Work:
    from kokoro_onnx import Kokoro

    text = "Good morning." if short else _sentences(data, 1)[0]

    def work() -> list[Any]:
        speaker = Kokoro(str(data / "kokoro" / "model.onnx"), str(data / "voices.npz"))
        return [speaker.create(text, "jf_alpha", trim=False)[0]]

    return work


def openwakeword(data: Path, short: bool) -> Work:
    from openwakeword.model import Model

    frames = (_speech(data, 4 if short else 40) * 32767).astype(np.int16).reshape(-1, 1280)

    def work() -> list[Any]:
        np.random.seed(0)  # it may fill its buffer with noise
        model = Model(inference_framework="onnx")
        scores = [list(model.predict(frame).values()) for frame in frames]
        # Nobody says a wake word, so the embeddings show more than the scores do.
        return [np.array(scores, np.float32) + 1, model.preprocessor.feature_buffer]

    return work


def optimum_encoder(data: Path, short: bool) -> Work:
    import torch  # noqa: F401 (before onnxruntime)
    from optimum.onnxruntime import ORTModelForSequenceClassification
    from transformers import AutoTokenizer

    texts = _sentences(data, 4 if short else 48)
    tokenizer = AutoTokenizer.from_pretrained(data / "encoder")

    def work() -> list[Any]:
        model = ORTModelForSequenceClassification.from_pretrained(data / "encoder")
        batches = (texts[start : start + 8] for start in range(0, len(texts), 8))
        inputs = (tokenizer(batch, padding=True, return_tensors="pt") for batch in batches)
        return [model(**batch).logits.numpy() for batch in inputs]

    return work


def optimum_decoder(data: Path, short: bool) -> Work:
    import torch  # noqa: F401 (before onnxruntime)
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(data / "decoder")
    prompt, count = tokenizer(_sentences(data, 1), return_tensors="pt"), 6 if short else 64

    def work() -> list[Any]:
        model = ORTModelForCausalLM.from_pretrained(data / "decoder")
        limits = {"min_new_tokens": count, "max_new_tokens": count}
        return [model.generate(**prompt, **limits, pad_token_id=tokenizer.eos_token_id).numpy()]

    return work


def optimum_whisper(data: Path, short: bool) -> Work:
    import torch  # noqa: F401 (before onnxruntime)
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
    from transformers import AutoProcessor

    processor = AutoProcessor.from_pretrained(data / "whisper")
    audio = processor(_speech(data, 3 if short else 25), sampling_rate=RATE, return_tensors="pt")

    def work() -> list[Any]:
        model = ORTModelForSpeechSeq2Seq.from_pretrained(data / "whisper")
        return [model.generate(**audio, language="en").numpy()]

    return work


def skl2onnx_pipeline(data: Path, short: bool) -> Work:
    import onnxruntime
    from sklearn.datasets import load_digits

    digits = load_digits().data.astype(np.float32)

    def work() -> list[Any]:
        session = onnxruntime.InferenceSession(data / "digits.onnx")
        for _ in range(1 if short else 100):
            labels, probabilities = session.run(None, {"X": digits})
        return [labels, np.array([list(row.values()) for row in probabilities])]

    return work


PROGRAMS = {
    program.__name__.replace("_", "-"): program
    for program in (
        *(rapidocr, magika, fastembed, silero_vad, faster_whisper_vad, piper_tts, kokoro_onnx),
        *(openwakeword, optimum_encoder, optimum_decoder, optimum_whisper, skl2onnx_pipeline),
    )
}
