"""Each kind of local model scores as a plain forward pass does. The models are tiny, and their weights random."""

import asyncio
import json
import math

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from tomd.inference.llm.backends import open_local_model
from tomd.inference.llm.completer import split_frame
from tomd.inference.llm.errors import LlmError, UnsupportedCall
from tomd.inference.llm.int8 import Int8Linear, has_vnni
from tomd.inference.llm.line_tokenizer import LineTokenizer
from tomd.inference.llm.local import LocalModel
from tomd.inference.llm.prefix_tree import PrefixTree
from tomd.inference.llm.progress import Progress
from tomd.inference.llm.settings import LlmSettings

CAPABILITIES, HAS_VNNI = torch.cpu.get_capabilities(), has_vnni()
PROMPT = ("A cook is in a kitchen.\n", "- takes a pan\n", "- finds an egg\n", "So they want to")
ENDINGS = [" fry an egg.\n", " sleep.\n", " fry in a pan.\n"]
TEMPLATE = "<s>{{ messages[0].content }}</s>{% if enable_thinking is false %}no thought{% endif %}"
SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "initializer_range": 0.3}
SIZES |= {"tie_word_embeddings": False}  # or Gemma repeats its last token
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
MIXED = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
MULTIPLIERS = {"embedding_multiplier": 3, "residual_multiplier": 0.5, "attention_multiplier": 0.1, "logits_scaling": 2}
ARCHITECTURES = {  # the configuration, and whether prefixes can be shared
    "llama": (HEADS, True),
    "granite": (HEADS | MULTIPLIERS, True),
    "smollm3": (HEADS | {"use_cache": False, "no_rope_layers": [1, 0]}, True),
    "mistral": (HEADS | {"sliding_window": 5}, True),
    "gemma2": (HEADS | MIXED | {"attn_logit_softcapping": 1.0}, True),
    "gemma3_text": (HEADS | MIXED, True),
    "lfm2": (HEADS | {"layer_types": ["conv", "full_attention"]}, False),
    "mamba": ({"state_size": 4}, False),
    "gpt_neo": ({"num_heads": 2, "attention_types": [[["global", "local"], 1]], "window_size": 30}, False),
}


@pytest.fixture(scope="module")
def tokenizer():
    """Llama 2's kind, which puts a space before any text, and has no token that holds a line break and more."""
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Metaspace(), pre_tokenizers.Split("\n", "isolated")]
    )
    trainer = trainers.BpeTrainer(vocab_size=60, special_tokens=["<unk>", "<s>", "</s>"], show_progress=False)
    trained.train_from_iterator(["".join((*PROMPT, *ENDINGS, "Elsewhere"))], trainer)
    merges = [tuple(pair) for pair in json.loads(trained.to_str())["model"]["merges"]]
    return transformers.LlamaTokenizer(trained.get_vocab(), merges, add_bos_token=True, chat_template=TEMPLATE)


def saved(kind, tokenizer, folder, **options):
    torch.manual_seed(0)
    tokens = {"vocab_size": len(tokenizer), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None}
    config = transformers.AutoConfig.for_model(kind, **SIZES | ARCHITECTURES[kind][0] | tokens | options)
    (model := transformers.AutoModelForCausalLM.from_config(config).eval()).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model


@torch.no_grad()
def plainly(model, tokenizer, prompt, ending):
    """The ending's log-probability, with the text tokenised whole and no cache."""
    start, tokens = len(tokenizer.encode("".join(prompt))), torch.tensor(tokenizer.encode("".join(prompt) + ending))
    log_p = model(tokens[None], use_cache=False).logits[0, :-1].log_softmax(1).gather(1, tokens[1:, None])
    return float(log_p[start - 1 :].sum())


@pytest.fixture(autouse=True)
def in_float32(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def test_8_bits_keep_a_layers_output_even_with_outliers_and_whatever_else_is_in_the_pass():
    torch.manual_seed(0)
    weight, x = torch.randn(64, 132), torch.randn(6, 132) * HAS_VNNI  # without VNNI the products overflow
    x[:, 3] *= 100
    layer = Int8Linear(weight)
    assert (layer(x) - x @ weight.T).norm() <= 0.02 * (x @ weight.T).norm()
    assert torch.allclose(layer(x[:2]), layer(x)[:2], atol=1e-4)


@pytest.mark.parametrize("kind", ["llama", "granite", "smollm3"])
async def test_8_bits_give_each_of_many_agents_nearly_the_models_own_scores(kind, tokenizer, tmp_path, monkeypatch):
    model = saved(kind, tokenizer, tmp_path, num_attention_heads=4, num_key_value_heads=2, initializer_range=0.15)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: CAPABILITIES)
    monkeypatch.setattr("tomd.inference.llm.kv_cache.SPARE_SLOTS", 0)
    prompts = [(PROMPT[0], *PROMPT[1:2] * (n % 3), *PROMPT[2:3] * (n // 3), PROMPT[3]) for n in range(12)]
    async with open_local_model(LlmSettings(str(tmp_path))) as local:
        scores = await asyncio.gather(*(local.score(str(n), each, ENDINGS) for n, each in enumerate(prompts)))
        assert ("in 8 bits" in local.method) == HAS_VNNI
    for prompt, own in zip(prompts, scores):
        assert own == pytest.approx([plainly(model, tokenizer, prompt, ending) for ending in ENDINGS], abs=0.25)


def test_a_download_and_a_load_report_their_progress_and_draw_nothing_off_a_terminal(capsys):
    progress = Progress()
    with progress.bar("downloading")(total=200, unit="B", mininterval=0) as download:
        download.update(50)
        list(progress.bar("downloading")(range(3), desc="Fetching 3 files"))
        assert (progress.stage, progress.share) == ("downloading", 0.25)
    list(progress.bar("loading")(range(4), mininterval=0))
    assert (progress.stage, progress.share, capsys.readouterr().err) == ("loading", 1.0, "")


@pytest.mark.parametrize("kind", ARCHITECTURES)
async def test_scores_and_greedy_samples_are_those_of_plain_passes(kind, tokenizer, tmp_path, monkeypatch):
    model = saved(kind, tokenizer, tmp_path)
    async with open_local_model(LlmSettings(str(tmp_path))) as local:
        assert (local.method == "token scoring on cpu") == ARCHITECTURES[kind][1]
        for prompt in ((*PROMPT[:2], PROMPT[3]), PROMPT):  # the second finds its start in the cache
            expected = [plainly(model, tokenizer, prompt, ending) for ending in ENDINGS]
            assert await local.score("ada", prompt, ENDINGS) == pytest.approx(expected, abs=1e-3)
        # Random weights seldom end a line, so a sample is made to end after six tokens.
        monkeypatch.setattr(LineTokenizer, "decode", lambda _, row: str(row[:6]) + "\n" * (len(row) >= 6))
        tokens = tokenizer.encode("".join(PROMPT))
        for _ in range(6):
            tokens.append(int(model(torch.tensor([tokens]), use_cache=False).logits[0, -1].argmax()))
        assert await local.sample("ada", PROMPT, 1, 6) == [str(tokens[-6:])]
        assert len(set(await local.sample("ada", PROMPT, 3, 6))) > 1
        assert await local.frame() == ("<s>", "</s>no thought")


def test_a_thought_that_a_template_opens_is_closed():
    assert split_frame("<user>@@@<bot><think>\n")[1].split() == ["<bot><think>", "</think>"]


async def test_a_text_that_fails_is_an_error_for_its_own_agent_alone(tokenizer, tmp_path, monkeypatch):
    model, read = saved("llama", tokenizer, tmp_path, max_position_embeddings=100), PrefixTree.read

    def read_short(tree, nodes):
        if max(node.end for node in nodes) >= len(tokenizer.encode("".join(PROMPT) + ENDINGS[0])):
            raise AttributeError("secret")
        return read(tree, nodes)

    async with open_local_model(LlmSettings(str(tmp_path))) as local:
        monkeypatch.setattr(PrefixTree, "read", read_short)
        prompts = [("- naps\n", *PROMPT), PROMPT, ("an egg " * 100,)]
        calls = (local.score(str(n), prompt, ENDINGS[:1]) for n, prompt in enumerate(prompts))
        broken, fine, long = await asyncio.gather(*calls, return_exceptions=True)
        local.tree.decoder._model.lm_head.weight.data.fill_(math.nan)
        with pytest.raises(UnsupportedCall, match="not finite"):
            await local.score("ada", PROMPT, ENDINGS[1:2])
    assert fine == pytest.approx([plainly(model, tokenizer, PROMPT, ENDINGS[0])], abs=1e-3)
    assert (str(broken), "longer than" in str(long)) == ("the model failed with AttributeError", True)


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "chat_template.jinja"])
def test_a_damaged_file_is_explained(name, tokenizer, tmp_path):
    saved("llama", tokenizer, tmp_path)
    (tmp_path / name).write_text("{% damaged")
    with pytest.raises(LlmError, match="cannot be loaded"):
        LocalModel(str(tmp_path), 0)
