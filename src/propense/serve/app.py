"""The endpoints."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, ProcessCollector, generate_latest
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

import propense
from propense.api.live import Live, Rows
from propense.errors import InputError
from propense.serve.bodies import Answer, RankRequest, Refusal, ScoreRequest
from propense.serve.gate import Gate
from propense.serve.holder import Holder

Body = TypeVar("Body", bound=BaseModel)
_QUICK_BYTES = 20_000


def create_app(holder: Holder, token: str | None = None) -> FastAPI:
    """It has no page of docs, since that would load scripts from the internet."""
    app = FastAPI(title="Propense", version=propense.__version__, docs_url=None, redoc_url=None)
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    Gauge("propense_model_loads", "Models loaded.", registry=registry).set_function(lambda: holder.loads)
    Gauge("propense_model_failures", "Files refused.", registry=registry).set_function(lambda: holder.failures)
    app.add_middleware(Gate, token=token, registry=registry)

    def post(path: str, kind: type[Body], answer: Callable[[Live, Body], Rows]) -> None:
        content = {"application/json": {"schema": kind.model_json_schema()}}
        app.post(
            path, name=path[1:], description=kind.__doc__,
            openapi_extra={"requestBody": {"required": True, "content": content}},
            responses={status: {"model": Answer if status == 200 else Refusal} for status in (200, 401, 413, 422)},
        )(_endpoint(holder, kind, answer))  # fmt: skip

    post("/score", ScoreRequest, lambda live, body: live.score(body.rows, as_of=body.as_of, top=body.top))
    post("/rank", RankRequest, lambda live, body: live.rank(body.user, body.candidates, rows=body.rows, top=body.top))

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

    return app


def _endpoint(
    holder: Holder, kind: type[Body], answer: Callable[[Live, Body], Rows]
) -> Callable[[Request], Awaitable[Response]]:
    """The body goes straight to pydantic's parser, which is several times as fast as FastAPI's way there."""

    def respond(live: Live, body: bytes) -> Response:
        try:
            rows = answer(live, kind.model_validate_json(body))
        except ValidationError as error:
            first = error.errors(include_url=False, include_input=False)[0]
            return JSONResponse({"detail": f"{'.'.join(map(str, first['loc'])) or 'The body'}: {first['msg']}."}, 422)
        except InputError as error:
            return JSONResponse({"detail": str(error)}, 422)
        return Response(to_json({"rows": rows}, inf_nan_mode="null"), media_type="application/json")

    async def endpoint(request: Request) -> Response:
        try:
            body, loaded = await request.body(), holder.current
        except ClientDisconnect:
            return Response(status_code=400)
        work = partial(respond, loaded.live, body)
        return work() if loaded.is_quick and len(body) < _QUICK_BYTES else await run_in_threadpool(work)

    return endpoint
