"""What runs before every endpoint: the check of the token, and the timing for Prometheus."""

import asyncio
import secrets
import time
from collections.abc import Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Histogram
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_PATHS = frozenset(["/score", "/rank", "/health", "/model", "/metrics", "/openapi.json"])
_LATENCY_BUCKETS = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10)
_UNAUTHORISED = JSONResponse({"detail": "Send 'Authorization: Bearer TOKEN'."}, 401, {"WWW-Authenticate": "Bearer"})
_STOPPING = JSONResponse({"detail": "The server is stopping."}, 503)


class AuthAndMetricsMiddleware:
    """ASGI middleware. `post_endpoints` bypass the app's routing. Only ``/health`` is open without the token."""

    def __init__(
        self, app: ASGIApp, post_endpoints: Mapping[str, ASGIApp], token: str | None, registry: CollectorRegistry
    ) -> None:
        self._app = app
        self._post_endpoints = post_endpoints
        self._authorization = f"Bearer {token}".encode() if token else b""
        self._latency = Histogram(
            "propense_request_seconds",
            "Time to answer.",
            ["path", "status"],
            buckets=_LATENCY_BUCKETS,
            registry=registry,
        )
        self._latency_by_labels: dict[tuple[str, int], Any] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass a request on, or refuse it before its body is read."""
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started = time.perf_counter()
        path = scope["path"]
        status = 500
        has_answered = False

        async def send_and_record(message: Message) -> None:
            nonlocal status, has_answered
            has_answered = True
            status = message.get("status", status)
            await send(message)

        app = self._post_endpoints.get(path, self._app) if scope["method"] == "POST" else self._app
        if self._authorization and path != "/health" and not self._has_token(scope):
            app = _UNAUTHORISED
        try:
            return await app(scope, receive, send_and_record)
        except asyncio.CancelledError:  # The server's time to stop has run out, and the task ends here.
            return None if has_answered else await _STOPPING(scope, receive, send_and_record)
        finally:
            labels = path if path in _PATHS else "other", status
            if labels not in self._latency_by_labels:
                self._latency_by_labels[labels] = self._latency.labels(*labels)
            self._latency_by_labels[labels].observe(time.perf_counter() - started)

    def _has_token(self, scope: Scope) -> bool:
        return secrets.compare_digest(dict(scope["headers"]).get(b"authorization", b""), self._authorization)
