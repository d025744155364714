"""Answers questions about a story or a live agent, which come over HTTP or MQTT."""

import asyncio
from collections.abc import Callable
from functools import partial

import anyio
import msgspec
from msgspec.structs import replace

from tomd.clients.errors import TomdError, Unavailable, fault
from tomd.clients.messages import ENCODERS, Refusal, decode_items
from tomd.clients.questions import ANSWERS, ASK, Answer, Failure, Question
from tomd.daemon.inbox import Message
from tomd.daemon.monitoring.metrics import Metrics
from tomd.daemon.text.worker import LlmStatus, TextWorker
from tomd.daemon.web.queries import QueryService
from tomd.inference.autotom.questions.discovery import answer
from tomd.inference.autotom.questions.live_agent import LiveQuestions, LiveStory
from tomd.inference.autotom.questions.story import read_story
from tomd.inference.llm.errors import LlmError

MAX_QUESTIONS = 32  # at once
MAX_QUESTION_BYTES = 2**18
MAX_TOPIC = 500  # characters
PATIENCE = 900.0  # seconds


class QuestionService:
    """Takes questions from HTTP and MQTT, and answers a limited number at once."""

    def __init__(self, text_worker: TextWorker | None, queries: QueryService, metrics: Metrics) -> None:
        self._text_worker, self._queries, self._metrics = text_worker, queries, metrics
        self._asking, self._requests = 0, asyncio.Queue[Message](2 * MAX_QUESTIONS)
        self._live = LiveQuestions()

    @property
    def has_llm(self) -> bool:
        return self._text_worker is not None

    def llm_status(self) -> LlmStatus | None:
        return self._text_worker.status() if self._text_worker else None

    def receive(self, message: Message) -> None:
        """Queues a question from MQTT. A retained one is ignored, or it would be answered again at each connection."""
        if not (message.retained or self._requests.full() or len(message.topic) > MAX_TOPIC):
            self._requests.put_nowait(message)

    async def run(self, publish: Callable[[str, bytes, bool], None]) -> None:
        async def reply(request: Message) -> None:
            body = ENCODERS["json"]((await self.ask(request.payload))[1])
            publish(ANSWERS + request.topic.removeprefix(ASK), body, False)

        async with anyio.create_task_group() as tasks:
            while True:
                tasks.start_soon(reply, await self._requests.get())

    async def ask(self, payload: bytes) -> tuple[int, Answer | Failure]:
        """The answer or the failure, with the HTTP status that suits it."""
        question, self._asking = None, self._asking + 1
        try:
            question = _decode(payload)
            with anyio.fail_after(PATIENCE):
                return 200, await self._answer(question)
        except TimeoutError:
            status, cause = 503, f"no answer came in {PATIENCE:.0f} s"
        except TomdError as error:
            status, cause = 503 if isinstance(error, Unavailable | LlmError) else 400, str(error)
        except Exception as error:
            status, cause = 500, fault(error)
            self._metrics.failed("engine_errors", "question failed", cause)
        finally:
            self._asking -= 1
        return status, Failure(question.id if question else None, cause)

    async def _answer(self, question: Question) -> Answer:
        if self._text_worker is None:
            raise TomdError("questions need an [llm] in the settings")
        if self._asking > MAX_QUESTIONS:
            raise Unavailable(f"{MAX_QUESTIONS} questions are being answered already")
        work = partial(answer, question)
        if question.agent is None:
            read_story(question.story)  # before a model is fetched for nothing
        elif told := await self._queries.look_up("story", question.agent):
            work = partial(self._live.answer, question, msgspec.json.decode(told, type=LiveStory))
        else:
            raise TomdError("that agent is not being followed, or has done and said nothing lately")
        if (answered := await self._text_worker.consult(work)) is None:
            raise Unavailable("the LLM was restarted; ask again")
        self._metrics.totals["questions_answered"] += 1
        return replace(answered, llm=self._text_worker.question_model_name)


def _decode(payload: bytes) -> Question:
    if len(payload) > MAX_QUESTION_BYTES:
        raise TomdError(f"a question may have {MAX_QUESTION_BYTES} bytes")
    if isinstance(items := decode_items(payload), Refusal) or len(items) != 1:
        raise TomdError("a question is one map, in JSON or MessagePack")
    try:
        return msgspec.convert(items[0], Question)
    except msgspec.ValidationError as error:
        raise TomdError(str(error)) from error
