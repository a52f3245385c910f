"""What stands before every endpoint: the token, the limit on bodies, and the counting."""

import secrets
import time
from typing import Any

from prometheus_client import CollectorRegistry, Histogram
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MOST_BYTES = 8_000_000
TOO_LARGE = f"The body is larger than the limit of {MOST_BYTES:,} bytes. Send fewer rows at a time."
_PATHS = frozenset(["/score", "/rank", "/health", "/model", "/metrics", "/openapi.json"])
_SECONDS = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10)


class Gate:
    """ASGI middleware. Only ``/health`` is open without the token."""

    def __init__(self, app: ASGIApp, token: str | None, registry: CollectorRegistry) -> None:
        self._app, self._key = app, token and f"Bearer {token}".encode()
        self._seconds = Histogram(
            "propense_request_seconds", "Time to answer.", ["path", "status"], buckets=_SECONDS, registry=registry
        )
        self._labelled: dict[tuple[str, int], Any] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Refuses by the headers alone where it can, before any of the body is read."""
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, headers, size, status = time.perf_counter(), dict(scope["headers"]), 0, 500

        async def limited() -> Message:
            nonlocal size
            message = await receive()
            if (size := size + len(message.get("body", b""))) > MOST_BYTES:
                raise HTTPException(413, TOO_LARGE, {"Connection": "close"})
            return message

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        app, path = self._app, scope["path"]
        if (
            self._key
            and path != "/health"
            and not secrets.compare_digest(headers.get(b"authorization", b""), self._key)
        ):
            app = JSONResponse({"detail": "Send 'Authorization: Bearer TOKEN'."}, 401, {"WWW-Authenticate": "Bearer"})
        elif int(headers.get(b"content-length", 0)) > MOST_BYTES:
            app = JSONResponse({"detail": TOO_LARGE}, 413)
        try:
            return await app(scope, limited, noting)
        finally:
            labels = path if path in _PATHS else "other", status
            if labels not in self._labelled:
                self._labelled[labels] = self._seconds.labels(*labels)
            self._labelled[labels].observe(time.perf_counter() - started)
