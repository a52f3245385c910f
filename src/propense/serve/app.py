"""The endpoints."""

from typing import Any

from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, ProcessCollector, generate_latest

import propense
from propense.serve.bodies import RankRequest, ScoreRequest
from propense.serve.middleware import AuthAndMetricsMiddleware
from propense.serve.reloader import ModelReloader
from propense.serve.scoring import Scoring


def create_app(holder: ModelReloader, token: str | None = None) -> FastAPI:
    """It has no page of docs, since that would load scripts from the internet."""
    app = FastAPI(title="Propense", version=propense.__version__, docs_url=None, redoc_url=None)
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    Gauge("propense_model_loads", "Models loaded.", registry=registry).set_function(lambda: holder.loads)
    Gauge("propense_model_failures", "Files refused.", registry=registry).set_function(lambda: holder.failures)
    posts: dict[str, Scoring[Any]] = {
        "/score": Scoring(holder, ScoreRequest, lambda live, own: live.score(own.rows, as_of=own.as_of, top=own.top)),
        "/rank": Scoring(
            holder, RankRequest, lambda live, own: live.rank(own.user, own.candidates, rows=own.rows, top=own.top)
        ),
    }
    app.add_middleware(AuthAndMetricsMiddleware, posts=posts, token=token, registry=registry)

    @app.get("/health")
    async def health() -> dict[str, str]:
        """``ready``; or ``stale`` while the newest file cannot be loaded, and an earlier model answers."""
        return {"status": "stale" if holder.problem else "ready"}

    @app.get("/model")
    async def model() -> dict[str, Any]:
        """The model that answers, the columns that it reads, and its test figures."""
        return holder.current.details | {"loads": holder.loads, "problem": holder.problem or None}

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    app.openapi()["paths"] |= {path: own.described() for path, own in posts.items()}
    return app
