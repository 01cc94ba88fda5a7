"""The life of one prediction: prepare it, route it, read the scores, remember it."""

import asyncio
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, BinaryIO

from . import history, pictures
from .accounts import Accounts
from .catalogue import Catalogue, Model, require_text
from .database import Database
from .failure import Failure
from .metrics import Metrics
from .settings import Settings
from .triton import Triton
from .upstream import GENERAL, Question, Upstream

Reply = dict[str, Any]
MOST_LOGINS = 32  # at one moment. Each costs a slow hash, whether its password is right or wrong.


class Stopwatch:
    def __init__(self) -> None:
        self.milliseconds: dict[str, float] = {}
        self._last = time.perf_counter()

    def lap(self, stage: str) -> None:
        before, self._last = self._last, time.perf_counter()
        self.milliseconds[stage] = round(1000 * (self._last - before), 3)


class Service:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self.catalogue = Catalogue(settings.repository)
        self.database = Database(settings.database)
        self.accounts = Accounts(self.database)
        self.triton, self.upstream = Triton(settings), Upstream(settings, metrics)
        self._metrics, self._places = metrics, settings.most_in_flight
        # Apart, so that a login never queues behind pictures. Their sizes also bound the memory.
        self._decoders = ThreadPoolExecutor(min(4, os.cpu_count() or 1))
        self._hashers, self._logins = ThreadPoolExecutor(2), asyncio.Semaphore(MOST_LOGINS)

    async def log_in(self, name: str, password: str) -> str:
        if self._logins.locked():
            raise Failure(503, "busy", "Too many logins are under way.")
        async with self._logins:
            checked = self._hashers.submit(self.accounts.log_in, name, password)
            return await asyncio.wrap_future(checked)

    async def picture(
        self, model: Model, version: str, file: BinaryIO, watch: Stopwatch, *, preview: bool
    ) -> Reply:
        def prepare() -> tuple[Any, Reply]:
            square = pictures.read_picture(file.read(pictures.MOST_BYTES + 1))
            seen = {"preview": pictures.as_data_url(square)} if preview else {}
            return pictures.to_tensor(square), seen

        tensor, seen = await asyncio.wrap_future(self._decoders.submit(prepare))
        return await self._classify(model, version, {"image": tensor}, watch) | seen

    async def text(self, model: Model, version: str, text: str, watch: Stopwatch) -> Reply:
        require_text(text)
        unread = model.reader.unread(text)
        return await self._classify(model, version, model.encode(text), watch) | {"unread": unread}

    async def ask(self, question: Question, watch: Stopwatch) -> Reply:
        require_text(question.text)
        if question.model == GENERAL:
            reply = await self.upstream.chat(question, "Answer briefly.")
        else:
            model = self.catalogue.find(question.model, "text")
            try:
                return await self.text(model, "", question.text, watch)
            except Failure as failure:
                if failure.status < 500 or question.regulated or not self.upstream.configured:
                    raise
            watch.lap("triton")
            reply = await self.upstream.label(question, model.labels) | {"served_by": "fallback"}
        watch.lap("upstream")
        return reply

    @contextmanager
    def admitted(self, watch: Stopwatch) -> Iterator[None]:
        """A quick refusal is better than a queue without end."""
        if not self._places:
            raise Failure(503, "busy", "Too many predictions are under way.")
        watch.lap("receive")
        self._places -= 1
        try:
            with self._metrics.in_flight.track_inprogress():
                yield
        finally:
            self._places += 1

    async def remembered(self, user: str, given: str, reply: Reply, watch: Stopwatch) -> Reply:
        await asyncio.to_thread(history.record, self.database, user, given, reply)
        watch.lap("history")
        self._metrics.answers.labels(reply["served_by"]).inc()
        return reply | {"timings_ms": watch.milliseconds}

    async def close(self) -> None:
        await self.triton.close()
        await self.upstream.close()
        self.database.close()

    async def _classify(
        self, model: Model, version: str, arrays: dict[str, Any], watch: Stopwatch
    ) -> Reply:
        watch.lap("preprocess")
        scores, version = await self.triton.infer(model.name, version, arrays)
        watch.lap("triton")
        top = model.best(scores)
        watch.lap("postprocess")
        about = {"model": model.name, "version": version, "served_by": "triton"}
        return about | {"answer": top[0]["label"], "probability": top[0]["probability"], "top": top}
