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
    """It answers as its `vendor` is documented to."""

    def __init__(self, vendor):
        self.vendor, self.port = vendor, free_port()
        self.url = f"http://127.0.0.1:{self.port}/v1"
        self.requests, self.keys, self.running, self.most_running = [], set(), 0, 0
        self.fault = lambda body: None  # a response to give instead
        self.gate = lambda body: asyncio.sleep(0)  # awaited before answering

    @asynccontextmanager
    async def serving(self):
        app = web.Application()
        app.add_routes([web.post("/v1/{path:.*}", self._answer)])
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
        self.keys.add(request.headers.get("Authorization"))
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        try:
            await self.gate(body)
        finally:
            self.running -= 1
        if (fault := self.fault(body)) is not None:
            return fault
        if request.match_info["path"] == "completions":
            return self._complete(body) if self.vendor == "vllm" else refusal(404, "model")
        if self.vendor == "reasoning" and (unsupported := {"logprobs", "max_tokens", "temperature"} & body.keys()):
            return refusal(400, unsupported.pop())
        return self._chat(body, json.loads(body["messages"][-1]["content"]))

    def _complete(self, body):
        if not body.get("echo"):
            return reply({"text": f" {IDEAS[body.get('seed', 0) % len(IDEAS)]}", "finish_reason": "stop"})
        scene, _, goal = body["prompt"].rpartition("\n\n")[2].partition("So they want to")
        scores = [None, *[-1.0] * len(body["prompt"].split()[1:]), -7.0]  # the last token is the generated one
        if goal:
            scores[-2] = -40.0 + 4 * overlap(goal, scene)
        return reply({"text": body["prompt"] + "x", "logprobs": {"token_logprobs": scores}}, len(scores) - 1)

    def _chat(self, body, record):
        if "cases" in record or "case" in record:
            return said(json.dumps({"answers": sage.answers(body["messages"][0]["content"], record)}))
        if "goal" not in record:
            return said(f"Here they are:\n```json\n{json.dumps({'goals': IDEAS})}\n```")
        yes = 0.9 if overlap(record["goal"], record["latest"]) else 0.05
        if not body.get("logprobs"):
            return said(f'I would say {{"probability": {yes}}}')
        options = [
            {"token": word, "logprob": math.log(p)}
            for word, p in (("Yes", yes / 2), (" yes", yes / 2), ("No", 1 - yes))
        ]
        return said("Yes", {"content": [{"top_logprobs": options}]} if self.vendor == "openai" else None)


def reply(choice, prompt_tokens=100):
    usage = {"prompt_tokens": prompt_tokens, "total_tokens": prompt_tokens + 1}
    return web.json_response({"choices": [choice], "usage": usage})


def said(content, logprobs=None):
    return reply({"message": {"role": "assistant", "content": content}, "logprobs": logprobs, "finish_reason": "stop"})


def refusal(status, param=None, **headers):
    error = {"message": "Refused: sk-secret", "type": "invalid_request_error", "param": param}
    return web.json_response({"error": error}, status=status, headers=headers)
