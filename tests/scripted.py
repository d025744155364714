"""An OpenAI-compatible server whose model knows one thing: words that an action shares with a goal make it likelier."""

import asyncio
import json
import math
import re
from contextlib import asynccontextmanager

from aiohttp import web

from tests import sage
from tests.support import free_port

IDEAS = ["brew tea", "Brewing some tea.", "walk the dog", "read a book"]


def overlap(goal, text):
    return len(
        {word for word in re.findall(r"\w{3,}", goal.lower()) if word != "the"} & set(re.findall(r"\w+", text.lower()))
    )


class Scripted:
    """It answers as its `vendor` is documented to. `echo` is any server that can only score an echoed prompt."""

    def __init__(self, vendor):
        self.vendor, self.port = vendor, free_port()
        self.url = f"http://127.0.0.1:{self.port}/v1"
        if vendor == "azure":
            self.url = f"http://127.0.0.1:{self.port}/openai/deployments/m?api-version=2024-10-21"
        self.vocabulary, self.cached, self.computed = [], set(), 0  # vLLM's tokens, and its prefix cache
        self.has_logprobs = vendor in ("openai", "azure", "openrouter", "ollama")
        self.first_place = 0.0  # what the model adds to the probability of the goal that it reads first
        self.requests, self.keys, self.running, self.most_running = [], set(), 0, 0
        self.fault = lambda body: None  # a response to give instead
        self.gate = lambda body: asyncio.sleep(0)  # awaited before answering

    @asynccontextmanager
    async def serving(self):
        app = web.Application()
        app.add_routes([web.post("/{path:.*}", self._answer)])
        network = web.AppRunner(app, shutdown_timeout=0.1, handler_cancellation=True)
        await network.setup()
        await web.TCPSite(network, "127.0.0.1", self.port).start()
        try:
            yield self
        finally:
            await network.cleanup()

    async def _answer(self, request):
        body = await request.json()
        self.requests.append(body)
        self.keys.add(request.headers.get("Authorization") or request.headers.get("api-key"))
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        try:
            await self.gate(body)
        finally:
            self.running -= 1
        if (fault := self.fault(body)) is not None:
            return fault
        if self.vendor == "azure" and not ("api-key" in request.headers and "api-version" in request.query):
            return refusal(401)
        if request.path.endswith("/chat/completions"):
            unsupported = self._unsupported(body)
            return self._chat(body, json.loads(body["messages"][-1]["content"])) if unsupported is None else unsupported
        if request.path == "/tokenize" and self.vendor == "vllm" and "prompt" in body:
            return web.json_response({"tokens": self._tokens(body["prompt"])})
        if request.path == "/v1/completions" and self.vendor == "vllm" and "allowed_token_ids" in body:
            return self._force(body["prompt"], *body["allowed_token_ids"])
        if request.path == "/v1/completions" and self.vendor in ("vllm", "echo"):
            return self._complete(body)
        if request.path == "/v1/completions" and self.vendor in ("ollama", "openrouter"):  # they ignore `echo`
            return reply({"text": " rest", "finish_reason": "length"}, **self._provider())
        return refusal(404, "model")

    def _provider(self):
        return {"provider": "Somebody"} if self.vendor == "openrouter" else {}

    def _unsupported(self, body):
        if self.vendor == "reasoning" and "max_tokens" in body:
            return refusal(400, "max_tokens")
        if self.vendor == "reasoning" and "logprobs" in body:
            return error(403, "You are not allowed to request logprobs from this model")
        if self.vendor == "mistral" and (extra := {"max_completion_tokens", "logprobs"} & body.keys()):
            detail = [{"type": "extra_forbidden", "loc": ["body", each]} for each in extra]
            return web.json_response({"object": "error", "message": {"detail": detail}}, status=422)
        if self.vendor == "gemini" and "logprobs" in body:
            return web.json_response([{"error": {"code": 400, "message": 'Unknown name "logprobs"'}}], status=400)
        if "provider" in body and not (self.vendor == "openrouter" and self.has_logprobs):
            return error(404, "No endpoints found that can handle the requested parameters.")
        return None

    def _tokens(self, text):
        words = re.findall(r" ?\w+|\W", text)
        self.vocabulary += [word for word in dict.fromkeys(words) if word not in self.vocabulary]
        return [self.vocabulary.index(word) for word in words]

    def _force(self, prompt, token):
        blocks = {tuple(prompt[:end]) for end in range(16, len(prompt), 16)}
        self.computed += len(prompt) - 16 * len(blocks & self.cached)
        self.cached |= blocks
        scene = "".join(self.vocabulary[n] for n in prompt).rpartition("\n\n")[2].partition("So they want to")[0]
        score = -10.0 + 4 * overlap(self.vocabulary[token], scene)
        return reply({"logprobs": {"tokens": [f"token_id:{token}"], "token_logprobs": [score]}}, len(prompt))

    def _complete(self, body):
        if not body.get("echo"):
            return reply({"text": f" {IDEAS[body.get('seed', 0) % len(IDEAS)]}", "finish_reason": "stop"})
        scene, _, goal = body["prompt"].rpartition("\n\n")[2].partition("So they want to")
        scores = [None, *[-1.0] * len(body["prompt"].split()[1:]), -7.0]  # the last token is the generated one
        self.computed += len(self._tokens(body["prompt"]))
        if goal:
            scores[-2] = -40.0 + 4 * overlap(goal, scene)
        return reply({"text": body["prompt"] + "x", "logprobs": {"token_logprobs": scores}}, len(scores) - 1)

    def _chat(self, body, record):
        if "cases" in record or "case" in record:
            return said(json.dumps({"answers": sage.answers(body["messages"][0]["content"], record)}))
        if "goals" not in record:
            return said(f"Here they are:\n```json\n{json.dumps({'goals': IDEAS})}\n```")
        yes = {n: 0.9 if overlap(goal, record["latest"]) else 0.05 for n, goal in record["goals"].items()}
        yes["1"] += self.first_place
        if not body.get("logprobs"):
            stated = f"I would say {json.dumps(yes)}"
            chunks = [{"type": "thinking", "thinking": []}, {"type": "text", "text": stated}]
            return said(chunks if self.vendor == "mistral" else stated)
        tokens = [token for n, p in yes.items() for token in answer_tokens(n, p)]
        # Left to itself, OpenRouter may pick a provider that has none.
        has_logprobs = self.has_logprobs and (self.vendor != "openrouter" or "provider" in body)
        assert len(tokens) < body.get("max_tokens", math.inf if self.vendor != "ollama" else 0)
        return said("".join(each["token"] for each in tokens), {"content": tokens} if has_logprobs else None)


def answer_tokens(number, yes):
    options = [("Yes", yes / 2), (" yes", yes / 2), ("No", 1 - yes)]
    top = [{"token": word, "logprob": math.log(p)} for word, p in options]
    words = ['{"' if number == "1" else ' "', number, '":', ' "', "Yes" if yes > 0.5 else "No", '",']
    return [{"token": word, "top_logprobs": top if word.isalpha() else []} for word in words]


def reply(choice, prompt_tokens=100, **more):
    usage = {"prompt_tokens": prompt_tokens, "total_tokens": prompt_tokens + 1}
    return web.json_response({"choices": [choice], "usage": usage, **more})


def said(content, logprobs=None):
    return reply({"message": {"role": "assistant", "content": content}, "logprobs": logprobs, "finish_reason": "stop"})


def error(status, message="sk-secret", code=None):
    return web.json_response({"error": {"message": message, "code": code}}, status=status)


def refusal(status, param=None, **headers):
    error = {"message": "Refused: sk-secret", "type": "invalid_request_error", "param": param}
    return web.json_response({"error": error}, status=status, headers=headers)
