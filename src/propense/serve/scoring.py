"""The endpoints that score. They are plain ASGI, since FastAPI's way to a handler takes as long as scoring a row."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from starlette.concurrency import run_in_threadpool
from starlette.types import Receive, Scope, Send

from propense.core.errors import InputError, with_keywords
from propense.serve.bodies import Answer, Refusal
from propense.serve.reloader import ModelReloader
from propense.task.live import Live, Rows

Body = TypeVar("Body", bound=BaseModel)
MAX_BODY_BYTES = 8_000_000
_INLINE_BYTES = 20_000
"""A quick model scores a body below this size on the event loop, which saves the hand-over to a thread."""
_TOO_LARGE = (
    413,
    to_json({"detail": f"The body is over the limit of {MAX_BODY_BYTES:,} bytes. Send fewer rows at a time."}),
)
_JSON = b"content-type", b"application/json"


@dataclass(frozen=True)
class ScoringEndpoint(Generic[Body]):
    """An ASGI app that parses a request, and responds with the rows that `handler` returns for it."""

    reloader: ModelReloader
    request_type: type[Body]
    handler: Callable[[Live, Body], Rows]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Respond to a request. All but small and quick ones are scored on a thread, so that others go on."""
        body = await _read_body(scope, receive)
        live = self.reloader.current.live
        if body is None:
            status, content = _TOO_LARGE
        elif live.is_quick and len(body) < _INLINE_BYTES:
            status, content = self._respond(live, body)
        else:
            status, content = await run_in_threadpool(self._respond, live, body)
        headers = [_JSON, (b"content-length", b"%d" % len(content))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": content})

    def _respond(self, live: Live, body: bytes) -> tuple[int, bytes]:
        try:
            rows = self.handler(live, self.request_type.model_validate_json(body))
            return 200, to_json({"rows": rows}, inf_nan_mode="null")
        except ValidationError as error:
            first = error.errors(include_url=False, include_input=False)[0]
            return 422, to_json({"detail": f"{'.'.join(map(str, first['loc'])) or 'The body'}: {first['msg']}."})
        except InputError as error:
            return 422, to_json({"detail": with_keywords(str(error))})

    def openapi(self) -> dict[str, Any]:
        """Return the OpenAPI description of its path."""

        def content(kind: type[BaseModel]) -> dict[str, Any]:
            return {"description": kind.__doc__, "content": {"application/json": {"schema": kind.model_json_schema()}}}

        responses = {str(status): content(Answer if status == 200 else Refusal) for status in (200, 401, 413, 422)}
        return {"post": {"requestBody": content(self.request_type) | {"required": True}, "responses": responses}}


async def _read_body(scope: Scope, receive: Receive) -> bytes | None:
    """Return the body, or None if it is too large. One that says so in its header is not read at all."""
    if int(dict(scope["headers"]).get(b"content-length", 0)) > MAX_BODY_BYTES:
        return None
    chunks = []
    size = 0
    has_more = True
    while has_more:
        message = await receive()
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        has_more = message.get("more_body", False)
        if size > MAX_BODY_BYTES:
            return None
    return b"".join(chunks)
