"""Requests that wait together are answered together, and each as if it were alone."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gaborflow import Model
from gaborflow.errors import InputError
from gaborflow_flows.service.batching import Batcher
from gaborflow_flows.service.following import Follower
from gaborflow_flows.service.uploads import Upload

from drawn import encoded, face


@pytest.fixture
def together(cli, faces, workspace, monkeypatch):
    """Gives the futures of requests, each some images and a `top`, that all arrive while the one thread is busy."""
    cli.train(faces)
    monkeypatch.setattr("gaborflow_flows.service.batching.LONGEST_WAIT", 600)

    def ask(*requests):
        with ThreadPoolExecutor(1) as threads:
            batcher, free = Batcher(Follower(str(workspace)), threads), threading.Event()
            threads.submit(free.wait)
            futures = [
                batcher.identify([Upload("a", data, None) for data in images], top, 0) for images, top in requests
            ]
            free.set()
        return futures

    return ask


def nearest(future):
    return [[match.label for match in identity.matches] for (identity,) in future.result().pictures]


def test_each_request_gets_its_own_answers_or_its_own_error(together, monkeypatch):
    batches, identify_seen = [], Model.identify_seen
    monkeypatch.setattr(
        Model, "identify_seen", lambda m, seen, top: batches.append(seen) or identify_seen(m, seen, top)
    )
    one, two, three = (encoded(face(person, 9)) for person in (1, 2, 3))
    first, bad, second, longer = together(([one, two], 1), ([one, b"words"], 1), ([three], 1), ([two], 2))
    assert (nearest(first), nearest(second)) == ([["p1"], ["p2"]], [["p3"]])
    assert [(labels[0], len(labels)) for labels in nearest(longer)] == [("p2", 2)]
    assert "not an image" in str(bad.exception())
    assert list(map(len, batches)) == [3, 1]


def test_a_face_whose_features_fail_does_not_fail_the_others(together, monkeypatch):
    features_of = Model.features_of

    def fussy(model, faces):
        if any(each.frames[0].mean() < 10 for each in faces):
            raise InputError("too dark")
        return features_of(model, faces)

    monkeypatch.setattr(Model, "features_of", fussy)
    good, dark = together(([encoded(face(1, 9))], 1), ([encoded(face(2, 9) // 30)], 1))
    assert (nearest(good), str(dark.exception())) == ([["p1"]], "too dark")
