"""``propense serve``."""

from typing import Annotated, Any

import typer

from propense.cli import options as o
from propense.core.errors import needing_extra


@o.taking({name: o.FOR_MODEL[name] for name in ("users", "items")})
def serve(
    model: o.Model,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Any but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 takes a free one.")] = 8000,
    token: Annotated[str | None, typer.Option(envvar="PROPENSE_TOKEN", help="Requests must bear it.")] = None,
    **options: Any,
) -> None:
    """Answer requests over HTTP, and pick up a replaced model file or side table."""
    with needing_extra("serve"):
        from propense.serve.run import run
    run(model, host, port, token, options["users"], options["items"])
