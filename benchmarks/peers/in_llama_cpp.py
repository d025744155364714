"""Scores endings with llama.cpp's library, which pip compiles for this CPU.

It is given what tomd gives its own model: prefixes are cached, calls that come together share a batch, endings that
begin alike share their tokens, and logits are computed only where they are wanted.
"""

import ctypes
import sys
import sysconfig
from collections import OrderedDict, defaultdict
from importlib import import_module
from operator import itemgetter

import numpy as np
import torch
from more_itertools import longest_common_prefix

from benchmarks.peers.servers import environment

sys.path.append(str(environment("llama") / f"lib/python{sysconfig.get_python_version()}/site-packages"))
llama = import_module("llama_cpp")

SEQUENCES, KEPT, CONTEXT = 256, 32, 8_192  # the first is llama.cpp's limit; the first KEPT of them hold past prompts


def quantise(source, target, kind):
    options = llama.llama_model_quantize_default_params()
    options.ftype = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{kind}")
    assert not llama.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(options))


class LlamaCpp:
    def __init__(self, path):
        llama._logger.set_verbose(False)
        llama.llama_backend_init()
        self._model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
        options = llama.llama_context_default_params()
        options.n_ctx = options.n_batch = CONTEXT
        options.n_threads = options.n_threads_batch = torch.get_num_threads()
        options.n_seq_max, options.kv_unified, options.flash_attn_type = SEQUENCES, True, 1
        self._context = llama.llama_init_from_model(self._model, options)
        self._memory, self._batch = llama.llama_get_memory(self._context), llama.llama_batch_init(CONTEXT, 0, SEQUENCES)
        self._size = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(self._model))
        self._kept = OrderedDict.fromkeys(range(KEPT), ())

    def close(self):
        llama.llama_free(self._context)
        llama.llama_model_free(self._model)

    def score(self, calls):
        """The log-probabilities of each call's endings. A call is a prompt and its endings, as tuples of tokens."""
        texts = list(dict.fromkeys((prompt, prompt + ending[:-1]) for prompt, endings in calls for ending in endings))
        if len(texts) > SEQUENCES - KEPT:
            return self.score(calls[: len(calls) // 2]) + self.score(calls[len(calls) // 2 :])
        owners, wanted, sources, last = defaultdict(list), set(), {}, {}
        for sequence, (prompt, text) in enumerate(texts, KEPT):
            if prompt not in last:
                shared = {
                    each: len(list(longest_common_prefix([own, prompt[:-1]]))) for each, own in self._kept.items()
                }
                sources[prompt] = max(shared.items(), key=itemgetter(1))
            (source, known), last[prompt] = sources[prompt], sequence
            self._kept.move_to_end(source)
            llama.llama_memory_seq_cp(self._memory, source, sequence, 0, known)
            for end in range(known + 1, len(text) + 1):
                owners[text[:end]].append(sequence)
            wanted.update(text[:end] for end in range(len(prompt), len(text) + 1))
        log_p = self._decode(owners, wanted)
        for prompt, sequence in last.items():
            self._kept[oldest := self._kept.popitem(last=False)[0]] = prompt
            llama.llama_memory_seq_rm(self._memory, oldest, -1, -1)
            llama.llama_memory_seq_cp(self._memory, sequence, oldest, 0, len(prompt))
        for sequence in range(KEPT, KEPT + len(texts)):
            llama.llama_memory_seq_rm(self._memory, sequence, -1, -1)
        return [
            [sum(float(log_p[prompt + each[:n]][token]) for n, token in enumerate(each)) for each in endings]
            for prompt, endings in calls
        ]

    def _decode(self, owners, wanted):
        """Reads the last token of each prefix, for the sequences that own it."""
        batch = self._batch
        batch.n_tokens = len(owners)
        for row, (prefix, sequences) in enumerate(owners.items()):
            batch.token[row], batch.pos[row], batch.logits[row] = prefix[-1], len(prefix) - 1, prefix in wanted
            batch.n_seq_id[row] = len(sequences)
            for n, sequence in enumerate(sequences):
                batch.seq_id[row][n] = sequence
        assert not llama.llama_decode(self._context, batch)
        rows = {
            prefix: llama.llama_get_logits_ith(self._context, n) for n, prefix in enumerate(owners) if prefix in wanted
        }
        return {
            key: torch.from_numpy(np.ctypeslib.as_array(row, [self._size])).log_softmax(0) for key, row in rows.items()
        }
