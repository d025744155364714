"""Two ways to turn texts into unit vectors, whose dot product says how alike the texts are."""

import threading
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Protocol

import numpy as np
import onnxruntime
from cachetools import LRUCache
from more_itertools import chunked
from numpy.typing import NDArray

from tomd.inference.llm.errors import LlmError

MAX_TOKENS, TEXTS_AT_ONCE, CACHED_TEXTS = 256, 32, 20_000
BUCKETS = 1_024

Vectors = NDArray[np.float32]


class Embedder(Protocol):
    """A source of embeddings. Any thread may call it."""

    kind: Literal["meaning", "spelling"]

    def embed(self, texts: Sequence[str]) -> Vectors:
        """A unit vector for each text."""


class SpellingEmbedder:
    """Embeds a text as its hashed runs of four characters. It needs no model, and knows nothing of meaning."""

    kind: Literal["meaning", "spelling"] = "spelling"

    def embed(self, texts: Sequence[str]) -> Vectors:
        counts = np.zeros((len(texts), BUCKETS), np.float32)
        for row, padded in zip(counts, (f"  {text.casefold()}  " for text in texts)):
            row[[zlib.crc32(padded[n : n + 4].encode()) % BUCKETS for n in range(len(padded) - 3)]] = 1
        return np.asarray(counts / np.linalg.norm(counts, axis=1, keepdims=True))


class SentenceEmbedder:
    """Embeds a text by its meaning, with a sentence-transformers model that has been exported to ONNX."""

    kind: Literal["meaning", "spelling"] = "meaning"

    def __init__(self, model: str) -> None:
        """`model` is a name on the Hugging Face hub or a folder, with `onnx/model.onnx` and `tokenizer.json` in it."""
        from tokenizers import Tokenizer  # a daemon with no [llm] need not wait for these

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # its texts are short, and the language model needs the cores
        try:
            self._session = onnxruntime.InferenceSession(
                _file(model, "onnx/model.onnx"), options, ["CPUExecutionProvider"]
            )
            self._tokenizer = Tokenizer.from_file(_file(model, "tokenizer.json"))
        except Exception as error:  # each of the three libraries has its own kinds
            needs = "it needs onnx/model.onnx and tokenizer.json"
            raise LlmError(f"the embedding model {model} cannot be loaded ({type(error).__name__}); {needs}") from error
        self._tokenizer.enable_truncation(MAX_TOKENS, direction="left")
        self._tokenizer.enable_padding()
        self._cache, self._lock = LRUCache[str, Vectors](CACHED_TEXTS), threading.Lock()
        self._size = self._run([""]).shape[1]

    def embed(self, texts: Sequence[str]) -> Vectors:
        with self._lock:
            found = {text: self._cache[text] for text in texts if text in self._cache}
            for part in chunked(sorted(set(texts) - found.keys(), key=len), TEXTS_AT_ONCE):
                found |= (new := dict(zip(part, map(np.copy, self._run(part)))))
                self._cache.update(new)
        return np.array([found[text] for text in texts], np.float32).reshape(-1, self._size)

    def _run(self, texts: list[str]) -> Vectors:
        """The mean of each text's token vectors, which is how these models are trained to be pooled."""
        rows = [(each.ids, each.attention_mask, each.type_ids) for each in self._tokenizer.encode_batch(texts)]
        given = dict(zip(("input_ids", "attention_mask", "token_type_ids"), np.array(rows, np.int64).swapaxes(0, 1)))
        tokens = self._session.run(None, {each.name: given[each.name] for each in self._session.get_inputs()})[0]
        sums = (tokens * given["attention_mask"][..., None]).sum(1)
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True), np.float32)


def _file(model: str, name: str) -> str:
    from huggingface_hub import hf_hub_download

    return str(Path(model, name)) if Path(model).is_dir() else hf_hub_download(model, name)
