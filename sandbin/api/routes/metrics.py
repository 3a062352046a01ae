"""The routes under /metrics."""

import itertools
from collections.abc import Iterator, Mapping

from sandbin._settings import Settings
from sandbin.api.middleware.callers import basic_login
from sandbin.api.replies import reply
from sandbin.api.routes.pages import Pages
from sandbin.http.messages import HttpError, Request, Response
from sandbin.service.access import HashedSecret
from sandbin.service.backend import RunBackend
from sandbin.service.metrics import BOUNDS_MS, STEP_MS, Histogram

_CHALLENGE = ("WWW-Authenticate", 'Basic realm="sandbin metrics", charset="UTF-8"')


def _family(name: str, kind: str, meaning: str, samples: Mapping[str, float]) -> Iterator[str]:
    """Yields the lines of one Prometheus metric family.

    Each key of `samples` is appended to the family's name: a suffix, labels, or nothing.
    """
    yield f"# HELP sandbin_{name} {meaning}\n# TYPE sandbin_{name} {kind}\n"
    yield from (f"sandbin_{name}{rest} {value}\n" for rest, value in samples.items())


def _by(label: str, counts: Mapping[str, int]) -> dict[str, float]:
    escapes = {ord("\\"): r"\\", ord('"'): r"\"", ord("\n"): r"\n"}
    return {f'{{{label}="{name.translate(escapes)}"}}': count for name, count in counts.items()}


def _buckets(histogram: Histogram) -> dict[str, float]:
    bounds = [*(f"{bound / 1000:g}" for bound in BOUNDS_MS), "+Inf"]
    totals = zip(bounds, itertools.accumulate(histogram.counts), strict=True)
    return {
        **{f'_bucket{{le="{bound}"}}': total for bound, total in totals},
        "_sum": histogram.total_ms / 1000,
        "_count": sum(histogram.counts),
    }


class MetricsRoutes:
    def __init__(self, settings: Settings, service: RunBackend, pages: Pages) -> None:
        user, password = settings.metrics_user, settings.metrics_pass
        self._login = HashedSecret(f"{user}:{password}") if password else None
        self._service = service
        self._pages = pages

    def _check_login(self, request: Request) -> None:
        if self._login and not self._login.matches(basic_login(request)):
            raise HttpError(401, "the metrics need a user name and password", [_CHALLENGE])

    def dashboard(self, request: Request) -> Response:
        self._check_login(request)
        return self._pages.page(request, "dashboard")

    async def counters(self, request: Request) -> Response:
        self._check_login(request)
        metrics, queue, _, workers = await self._service.snapshot()
        finished = metrics.by_verdict.total()
        body = {
            "uptimeMs": metrics.uptime_ms,
            "submitted": metrics.accepted + metrics.rejected.total(),
            "accepted": metrics.accepted,
            "rejected": metrics.rejected,
            "finished": {
                "total": finished,
                "byVerdict": metrics.by_verdict,
                "byLanguage": metrics.by_language,
            },
            "averages": {
                "durationMs": round(metrics.duration.total_ms / (finished or 1), 3),
                "cpuMs": round(metrics.total_cpu_ms / (finished or 1), 3),
                "peakBytes": metrics.total_peak_bytes // (finished or 1),
            },
            "keysIssued": metrics.keys_issued,
            "queue": {
                "running": queue.running,
                "waiting": queue.waiting,
                "keys": queue.lanes,
                "maxConcurrency": queue.max_concurrency,
                "maxQueueLength": queue.max_length,
                "maxPerKey": queue.max_per_lane,
            },
        }
        return reply(200, body if workers is None else body | {"workers": workers})

    async def recent(self, request: Request) -> Response:
        self._check_login(request)
        metrics, _, parked, _ = await self._service.snapshot()
        steps = [
            {
                "finished": sum(step.latency.counts),
                "refused": step.refused,
                "p50Ms": step.latency.quantile_ms(0.5),
                "p95Ms": step.latency.quantile_ms(0.95),
            }
            for step in metrics.recent_steps()
        ]
        pool = {"parked": parked, "byStart": metrics.by_start}
        return reply(200, {"stepMs": STEP_MS, "steps": steps, "pool": pool})

    async def prometheus(self, request: Request) -> Response:
        self._check_login(request)
        metrics, queue, parked, workers = await self._service.snapshot()
        counters: dict[str, tuple[str, Mapping[str, float]]] = {
            "runs_submitted": (
                "Requests for runs.",
                {"": metrics.accepted + metrics.rejected.total()},
            ),
            "runs_accepted": ("Runs accepted.", {"": metrics.accepted}),
            "runs_rejected": ("Requests refused.", _by("verdict", metrics.rejected)),
            "runs_finished": ("Runs finished.", _by("verdict", metrics.by_verdict)),
            "language_runs": ("Runs finished, by language.", _by("language", metrics.by_language)),
            "run_starts": ("Guests started, by how warm.", _by("start", metrics.by_start)),
            "run_cpu_seconds": ("CPU time of finished runs.", {"": metrics.total_cpu_ms / 1000}),
            "run_peak_bytes": (
                "The sum of finished runs' peak memory.",
                {"": metrics.total_peak_bytes},
            ),
            "keys_issued": ("Keys issued.", {"": metrics.keys_issued}),
        }
        gauges: dict[str, tuple[str, Mapping[str, float]]] = {
            "uptime_seconds": ("Time since the start.", {"": metrics.uptime_ms / 1000}),
            "queue_running": ("Runs in progress.", {"": queue.running}),
            "queue_waiting": ("Runs waiting.", {"": queue.waiting}),
            "queue_keys": ("Keys with a run waiting or in progress.", {"": queue.lanes}),
            "queue_max_concurrency": (
                "The bound on runs in progress.",
                {"": queue.max_concurrency},
            ),
            "queue_max_length": ("The bound on runs waiting.", {"": queue.max_length}),
            "queue_max_per_key": ("The bound on one key's runs.", {"": queue.max_per_lane}),
            "pool_parked": ("Sandboxes ready for a run.", _by("language", parked)),
        }
        if workers is not None:
            for name, meaning in (("running", "A worker's runs."), ("slots", "Its bound on them.")):
                each = {worker["id"]: worker[name] for worker in workers}
                gauges[f"worker_{name}"] = meaning, _by("worker", each)
        histograms = {
            "run_latency_seconds": ("From acceptance to the result.", metrics.latency),
            "run_queued_seconds": ("Time waited for a slot or for memory.", metrics.queued),
            "run_duration_seconds": ("The guest's own time.", metrics.duration),
        }
        lines = itertools.chain(
            *(_family(f"{name}_total", "counter", *rest) for name, rest in counters.items()),
            *(_family(name, "gauge", *rest) for name, rest in gauges.items()),
            *(
                _family(name, "histogram", meaning, _buckets(histogram))
                for name, (meaning, histogram) in histograms.items()
            ),
        )
        content_type = "text/plain; version=0.0.4; charset=utf-8"
        return Response(200, "".join(lines).encode(), content_type=content_type)
