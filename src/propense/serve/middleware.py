"""What stands before every endpoint: the token and the counting."""

import asyncio
import secrets
import time
from collections.abc import Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Histogram
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_PATHS = frozenset(["/score", "/rank", "/health", "/model", "/metrics", "/openapi.json"])
_SECONDS = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10)
_REFUSED = JSONResponse({"detail": "Send 'Authorization: Bearer TOKEN'."}, 401, {"WWW-Authenticate": "Bearer"})
_STOPPING = JSONResponse({"detail": "The server is stopping."}, 503)


class AuthAndMetricsMiddleware:
    """ASGI middleware. `posts` are answered straight from here. Only ``/health`` is open without the token."""

    def __init__(
        self, app: ASGIApp, posts: Mapping[str, ASGIApp], token: str | None, registry: CollectorRegistry
    ) -> None:
        self._app, self._posts, self._key = app, posts, f"Bearer {token}".encode() if token else b""
        self._seconds = Histogram(
            "propense_request_seconds", "Time to answer.", ["path", "status"], buckets=_SECONDS, registry=registry
        )
        self._labelled: dict[tuple[str, int], Any] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass a request on, or refuse it before its body is read."""
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, path, status = time.perf_counter(), scope["path"], 500
        has_answered = False

        async def noting(message: Message) -> None:
            nonlocal status, has_answered
            has_answered = True
            status = message.get("status", status)
            await send(message)

        app = self._posts.get(path, self._app) if scope["method"] == "POST" else self._app
        is_open = not self._key or path == "/health"
        if not (is_open or secrets.compare_digest(dict(scope["headers"]).get(b"authorization", b""), self._key)):
            app = _REFUSED
        try:
            return await app(scope, receive, noting)
        except asyncio.CancelledError:  # The server's time to stop has run out, and the task ends here.
            return None if has_answered else await _STOPPING(scope, receive, noting)
        finally:
            labels = path if path in _PATHS else "other", status
            if labels not in self._labelled:
                self._labelled[labels] = self._seconds.labels(*labels)
            self._labelled[labels].observe(time.perf_counter() - started)
