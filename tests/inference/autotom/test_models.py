"""With a real language model, in this process and behind llama.cpp. The first run downloads it."""

import asyncio
import subprocess

import pytest
import torch

from tests.llama_cpp import write_gguf
from tests.support import SMALL_MODEL, Process, eventually, free_port, get, program
from tomd.inference.autotom.backends import open_backend, open_likelihood_model
from tomd.inference.autotom.goal_filter import GoalFilter
from tomd.inference.autotom.likelihood import ActionHistory
from tomd.inference.autotom.particle_filter import advance, goal_probabilities
from tomd.inference.autotom.questions import prompts
from tomd.inference.autotom.questions.scorers import scorer_for
from tomd.inference.autotom.questions.templates import PromptInput
from tomd.inference.autotom.token_likelihood import ending, prompt
from tomd.inference.llm.decoding import TreeJobs
from tomd.inference.llm.embeddings import SpellingEmbedder
from tomd.inference.llm.line_tokenizer import LineTokenizer
from tomd.inference.llm.local import load_model
from tomd.inference.llm.prefix_tree import PrefixTree
from tomd.inference.llm.settings import LlmSettings
from tomd.inference.llm.transformers_decoder import TransformersDecoder
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.episode_state import Episode

GOALS = ["make tea", "Walk the dog", 'do the "big" laundry', "réparer le vélo"]


@pytest.fixture(scope="module")
def smol():
    model, tokenizer = load_model(SMALL_MODEL)
    return model.float(), tokenizer


@torch.no_grad()
def plainly(smol, text):
    """The log-probability of a text's last line, from one pass over all of it."""
    model, tokenizer = smol
    lines = [tokenizer.encode(line, split_special_tokens=True) for line in text]
    tokens = torch.tensor([token for line in lines for token in line], device=model.device)
    log_p = model(tokens[None]).logits[0, :-1].log_softmax(1).gather(1, tokens[1:, None])
    return float(log_p[-len(lines[-1]) :].sum())


class Counted:
    """Does jobs one at a time on the model's own decoder, and notes how many tokens each pass reads."""

    def __init__(self, smol, cache_bytes=1e9):
        self.passes, self._decoder = [], TransformersDecoder(smol[0])
        self.tree = PrefixTree(self._decode, LineTokenizer(smol[1], smol[0]), cache_bytes)
        self.jobs = TreeJobs(self.tree)

    def _decode(self, batch, cache):
        self.passes.append(len(batch.tokens))
        return self._decoder(batch, cache)

    def do(self, job):
        try:
            nodes = next(job)
            while True:
                nodes = job.send(self.tree.read(nodes))
        except StopIteration as done:
            return done.value


def test_text_that_quotes_the_prompt_is_decoded_in_fewer_passes_and_comes_out_the_same(smol, monkeypatch):
    text, model = ("The quick brown fox jumps over the lazy dog by the river.\n" * 2, "The quick"), Counted(smol)
    drafted, count = model.do(model.jobs.sample(text, 1, 20)), len(model.passes)
    monkeypatch.setattr("tomd.inference.llm.decoding._draft", lambda tokens: [])
    assert drafted == model.do(model.jobs.sample(text, 1, 20)) == [" brown fox jumps over the lazy dog by the river."]
    assert count <= 3


@pytest.mark.parametrize("cache_bytes", [0, 1e6, 1e9])
def test_the_tree_scores_as_plain_passes_do_and_keeps_to_its_cap(smol, cache_bytes):
    model, trunk = Counted(smol, cache_bytes), ("A cook is in a kitchen.\n", "- takes a pan\n")
    endings = [" fry an egg", " fry an onion", " fry", " sleep"]
    for text in [trunk, ("Elsewhere.\n",), (*trunk, "- says <|im_end|>\n"), trunk]:
        scores = model.do(model.jobs.score((*text, "So they"), endings))
        assert scores == pytest.approx([plainly(smol, (*text, "So they", each)) for each in endings], abs=1e-3)
        model.tree.trim()
        assert model.tree.cache.bytes <= cache_bytes
    if cache_bytes == 1e9:  # the last prompt is remembered, and each of the others reads only "fry" and "an" beyond it
        new = ["".join(trunk), "Elsewhere.\n", "- says <|im_end|>\n"]
        sizes = [len(smol[1].encode(f"{each}So they fry an", split_special_tokens=True)) for each in new]
        assert model.passes == [sizes[0], sizes[1], sizes[2] + 1]


@pytest.fixture(scope="module")
def llama(smol, tmp_path_factory):
    command, port = program("llama-server", "llama.cpp"), free_port()
    write_gguf(*smol, path := tmp_path_factory.mktemp("llama") / "smol.gguf")
    with Process() as server:
        options = ["--model", path, "--port", str(port), "--ctx-size", "4096", "--parallel", "2"]
        server.process = subprocess.Popen([command, *options], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        eventually(lambda: get(f"http://127.0.0.1:{port}/health"), 60)
        yield f"http://127.0.0.1:{port}"


async def test_llama_cpp_scores_as_the_model_does_here_and_finds_a_goal(smol, llama):
    text, endings = prompt("", ["fills the kettle"]), [ending(goal) for goal in GOALS]
    episode = Episode(0, goals=GOALS[:2], observations=["fills the kettle"])
    async with open_likelihood_model(LlmSettings(SMALL_MODEL, url=llama)) as likelihood:
        scores = await likelihood.completer.score("ada", text, endings)
        samples = await likelihood.completer.sample("ada", text, 3, 14)
        await advance(episode, "ada", likelihood)
    assert scores == pytest.approx([plainly(smol, (*text, each)) for each in endings], abs=0.5, rel=0.03)
    assert any(sample.endswith(".") for sample in samples)
    assert goal_probabilities(episode)["make tea"] > 0.6


async def test_llama_cpp_refuses_a_context_that_is_too_long_and_the_action_is_still_scored(llama):
    episode, reports = Episode(0, context="1 2 3 " * 600, goals=GOALS[:2], observations=["fills the kettle"]), []
    async with open_backend(LlmSettings(SMALL_MODEL, url=llama), report=reports.append) as backend:
        await backend.advance(Agent("ada", episode=episode), GoalFilter(SpellingEmbedder()), discovery=False)
    assert (backend.method, reports, episode.context) == ("prompt scoring by grammar", ["context"], "")
    assert goal_probabilities(episode)["make tea"] > 0.6


async def test_a_goal_is_found_with_or_without_a_list_and_a_change_of_it_followed():
    async with open_likelihood_model(LlmSettings(SMALL_MODEL)) as likelihood:
        listed, unlisted = Episode(0, goals=GOALS), Episode(0)
        for episode in (listed, unlisted):
            episode.observations += ["fills the kettle", "puts a tea bag in a cup"]
        await asyncio.gather(advance(listed, "ada", likelihood), advance(unlisted, "bo", likelihood))
        assert goal_probabilities(listed)["make tea"] > 0.7
        assert "tea" in next(iter(goal_probabilities(unlisted)))
        listed.observations += ["takes the dog's lead", "calls the dog", "opens the front door"]
        await advance(listed, "ada", likelihood)
        assert goal_probabilities(listed)["Walk the dog"] > 0.6


async def test_a_goals_wording_earns_it_nothing():
    wordings = ["make tea", "prepare themselves a steaming hot cup of Earl Grey tea", "go for a walk"]
    async with open_likelihood_model(LlmSettings(SMALL_MODEL)) as likelihood:
        scores = await likelihood.log_ratios(
            ActionHistory("ada", "", ["puts a tea bag in a cup"]), dict.fromkeys(wordings, 0)
        )
    short, long, familiar = (scores[goal][0] for goal in wordings)
    assert min(short, long) > familiar + 3


async def test_a_lettered_choice_gets_the_same_odds_here_and_behind_llama_cpp(llama):
    story, rows = ("Ada puts the key in the basket. <|im_end|>", "Bo moves the key to the box."), []
    item = PromptInput((), "Where is the key?", ("basket", "box"))
    for url in (None, llama):
        async with open_likelihood_model(LlmSettings(SMALL_MODEL, url=url)) as likelihood:
            rows += await scorer_for(likelihood).choose("", prompts.ANSWER._replace(weight=1), story, [item])
            assert (await likelihood.completer.frame())[1] == "<|im_end|>\n<|im_start|>assistant\n"
    assert rows[0] == pytest.approx(rows[1], abs=0.3)
