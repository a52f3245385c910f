"""The endpoints."""

from typing import Any

from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, ProcessCollector, generate_latest

import propense
from propense.serve.bodies import RankRequest, ScoreRequest
from propense.serve.middleware import AuthAndMetricsMiddleware
from propense.serve.model_metrics import ModelCollector
from propense.serve.reloader import ModelReloader
from propense.serve.scoring import ScoringEndpoint
from propense.task.live import Live, Rows


def create_app(reloader: ModelReloader, token: str | None = None) -> FastAPI:
    """Return the ASGI app. It has no page of docs, since that would load scripts from the internet."""
    app = FastAPI(title="Propense", version=propense.__version__, docs_url=None, redoc_url=None)
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(ModelCollector(reloader))
    Gauge("propense_model_loads", "Models loaded.", registry=registry).set_function(lambda: reloader.loads)
    Gauge("propense_model_failures", "Files refused.", registry=registry).set_function(lambda: reloader.failures)
    endpoints: dict[str, ScoringEndpoint[Any]] = {
        "/score": ScoringEndpoint(reloader=reloader, request_type=ScoreRequest, handler=_score),
        "/rank": ScoringEndpoint(reloader=reloader, request_type=RankRequest, handler=_rank),
    }
    app.add_middleware(AuthAndMetricsMiddleware, post_endpoints=endpoints, token=token, registry=registry)

    @app.get("/health")
    async def health() -> dict[str, str]:
        """``ready``; or ``stale`` while the newest file cannot be loaded, and an earlier model answers."""
        return {"status": "stale" if reloader.problem else "ready"}

    @app.get("/model")
    async def model() -> dict[str, Any]:
        """The model that answers, the columns that it reads, and its test figures."""
        return reloader.current.details | {"loads": reloader.loads, "problem": reloader.problem or None}

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    app.openapi()["paths"] |= {path: endpoint.openapi() for path, endpoint in endpoints.items()}
    return app


def _score(live: Live, request: ScoreRequest) -> Rows:
    return live.score(request.rows, as_of=request.as_of, top=request.top)


def _rank(live: Live, request: RankRequest) -> Rows:
    return live.rank(request.user, request.candidates, rows=request.rows, top=request.top)
