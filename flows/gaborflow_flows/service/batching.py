"""Identifying the faces of several waiting requests together, which costs far less than one request at a time."""

import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import groupby, islice
from typing import NamedTuple

from gaborflow.model import Identity, Model, Sighting
from gaborflow.numerics.engine import spans
from gaborflow_flows.service.following import Follower
from gaborflow_flows.service.uploads import Upload

MOST_PICTURES = 16  # that are identified together
LONGEST_WAIT = 0.05  # seconds for which a request's faces wait while later requests' are found


class Answer(NamedTuple):
    pictures: list[list[Identity]]
    threshold: float | None


class _Question(NamedTuple):
    uploads: list[Upload]
    top: int
    arrived: float
    answer: Future[Answer]


class _Seen(NamedTuple):
    question: _Question
    model: Model
    pictures: list[list[Sighting]]


class Batcher:
    """It takes only the requests that are waiting already, so a lone one is not held up."""

    def __init__(self, follower: Follower, threads: ThreadPoolExecutor) -> None:
        self._follower, self._threads = follower, threads
        self._waiting: deque[_Question] = deque()

    def identify(self, uploads: list[Upload], top: int, arrived: float) -> Future[Answer]:
        self._waiting.append(question := _Question(uploads, top, arrived, Future()))
        self._threads.submit(self._answer_some)
        return question.answer

    def _answer_some(self) -> None:
        seen = list(islice(self._find_faces(), MOST_PICTURES))
        for _, alike in groupby(seen, lambda each: (each.model, each.question.top)):
            _answer(list(alike))

    def _find_faces(self) -> Iterator[_Seen]:
        deadline = time.monotonic() + LONGEST_WAIT
        while question := self._next():
            try:
                model = self._follower.current(question.arrived).model
                pictures = [upload.faces(model) for upload in question.uploads]
            except Exception as error:  # the request reports it
                question.answer.set_exception(error)
            else:
                yield _Seen(question, model, pictures)
            if time.monotonic() > deadline:
                return

    def _next(self) -> _Question | None:
        """The oldest request whose client still waits."""
        with suppress(IndexError):
            while True:
                question = self._waiting.popleft()
                if question.answer.set_running_or_notify_cancel():
                    return question
        return None


def _answer(batch: list[_Seen]) -> None:
    """Those with one model and one `top`. If they fail together each is tried alone, so that none fails another."""
    model, top = batch[0].model, batch[0].question.top
    pictures, found = [faces for each in batch for faces in each.pictures], []
    try:
        for span in spans(len(pictures), MOST_PICTURES):
            found += model.identify_seen(pictures[span], top)
    except Exception as error:
        if len(batch) == 1:
            batch[0].question.answer.set_exception(error)
            return
        for each in batch:
            _answer([each])
        return
    in_turn = iter(found)
    for each in batch:
        each.question.answer.set_result(Answer(list(islice(in_turn, len(each.pictures))), model.threshold))
