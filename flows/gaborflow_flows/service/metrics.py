"""What Prometheus is told. No metric holds a person's name, or any other text from a request."""

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from gaborflow.model import Identity
from gaborflow_flows.service.following import Follower


class Metrics:
    def __init__(self, follower: Follower, paths: Iterable[str]) -> None:
        self.registry, self._paths = CollectorRegistry(), set(paths)
        ProcessCollector(registry=self.registry)
        self._requests = Counter("gaborflow_requests", "Requests answered.", ["path", "status"], registry=self.registry)
        self._seconds = Histogram(
            "gaborflow_request_seconds", "The time from a request to its answer.", ["path"], registry=self.registry
        )
        self._answers = Counter("gaborflow_answers", "What identify said.", ["outcome"], registry=self.registry)
        model = Gauge("gaborflow_model", "The current model's number, or 0 without one.", registry=self.registry)
        model.set_function(lambda: served.record.number if (served := follower.served) else 0)

    def answered(self, path: str, status: int, seconds: float) -> None:
        path = path if path in self._paths else "other"
        self._requests.labels(path, status).inc()
        self._seconds.labels(path).observe(seconds)

    def identified(self, answers: Iterable[Identity]) -> None:
        for answer in answers:
            self._answers.labels(answer.reason.partition(":")[0] if answer.reason else "named").inc()
