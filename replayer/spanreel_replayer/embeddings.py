"""Similarity by a sentence embedding model that runs on this machine."""

import json
import os
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from spanreel_instrumentation.errors import SpanreelError, needs_extra

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
MODEL_VARIABLE = "SPANREEL_EMBEDDING_MODEL"
_WINDOW_TOKENS = 256


def embedding_scorer() -> Callable[[str, str], float]:
    return _load(os.environ.get(MODEL_VARIABLE) or DEFAULT_MODEL)


@cache
def _load(model: str) -> Callable[[str, str], float]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    with needs_extra("embeddings"):
        import numpy
        import onnxruntime
        import tokenizers
    onnxruntime.disable_telemetry_events()
    try:
        settings = json.loads(Path(_file(model, "tokenizer.json")).read_bytes())
        tokenizer: Any = tokenizers.Tokenizer.from_str(
            json.dumps(settings | {"padding": None, "truncation": None})
        )
        tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from version 1
        network = onnxruntime.InferenceSession(
            _file(model, "onnx/model.onnx"), providers=["CPUExecutionProvider"]
        )
    except SpanreelError:
        raise
    except Exception as error:  # the three libraries share no narrower class
        raise SpanreelError(
            f"Can't load the embedding model {model!r}: {error}\n{MODEL_VARIABLE} may name a model on the "
            "Hugging Face hub, or a folder with tokenizer.json and onnx/model.onnx."
        ) from error

    def token_vectors(ids: list[int]) -> Any:
        row = numpy.array([ids], dtype=numpy.int64)
        inputs = {"input_ids": row, "attention_mask": row * 0 + 1, "token_type_ids": row * 0}
        return network.run(None, {each.name: inputs[each.name] for each in network.get_inputs()})[0][0]

    @lru_cache(maxsize=4096)
    def embed(text: str) -> Any:
        mean = numpy.concatenate(list(map(token_vectors, _windows(tokenizer, text)))).mean(axis=0)
        return mean / numpy.linalg.norm(mean)

    return lambda old, new: float(embed(old) @ embed(new))


def _windows(tokenizer: Any, text: str) -> list[list[int]]:
    """The text's tokens in pieces that the model takes, each between its opening and closing marks."""
    marks, ids = tokenizer.encode("").ids, tokenizer.encode(text, add_special_tokens=False).ids
    opening = tokenizer.encode("a").ids.index(tokenizer.encode("a", add_special_tokens=False).ids[0])
    room = _WINDOW_TOKENS - len(marks)
    return [marks[:opening] + ids[at : at + room] + marks[opening:] for at in range(0, len(ids) or 1, room)]


def _file(model: str, name: str) -> str:
    folder = Path(model).expanduser()
    if folder.is_dir():
        return str(folder / name)
    with needs_extra("embeddings"):
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
    cached = try_to_load_from_cache(model, name)  # once downloaded, replay asks the hub nothing
    return cached if isinstance(cached, str) else str(hf_hub_download(model, name))
