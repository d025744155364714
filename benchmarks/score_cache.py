"""A language model whose scores are kept in a file, so that the text benchmarks pay for each prompt once."""

import hashlib
import pickle
from contextlib import asynccontextmanager

from tomd.inference.autotom.backends import open_likelihood_model
from tomd.inference.autotom.token_likelihood import TokenLikelihood


class CachedCompleter:
    """A completer that remembers another's scores."""

    def __init__(self, inner, model, path):
        self._inner, self._model, self._path, self.method = inner, model, path, inner.method
        self.frame, self.sample = inner.frame, inner.sample
        self.known = pickle.loads(path.read_bytes()) if path and path.exists() else {}

    def key(self, prompt, endings):
        return hashlib.sha256(repr((self._model, "".join(prompt), endings)).encode()).digest()

    async def score(self, agent, prompt, endings):
        if (key := self.key(prompt, endings)) not in self.known:
            self.known[key] = await self._inner.score(agent, prompt, endings)
            if len(self.known) % 100 == 0:
                self.save()
        return self.known[key]

    def save(self):
        if self._path:
            self._path.write_bytes(pickle.dumps(self.known))


@asynccontextmanager
async def open_cached(settings, path):
    """The likelihood model of the settings. `path` may be None, and then scores are kept in memory alone."""
    async with open_likelihood_model(settings) as llm:
        if not isinstance(llm, TokenLikelihood):
            yield llm
            return
        completer = CachedCompleter(llm.completer, settings.model, path)
        try:
            yield TokenLikelihood(completer)
        finally:
            completer.save()
