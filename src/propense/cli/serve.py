"""``propense serve``."""

from typing import Annotated, Any

import typer

from propense.cli.flags import ModelFile, flags_of, with_flags
from propense.core.errors import needing_extra
from propense.task.shared_options import LiveOptions


@with_flags(flags_of(LiveOptions))
def serve(
    model: ModelFile,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Any but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 takes a free one.")] = 8000,
    token: Annotated[str | None, typer.Option(envvar="PROPENSE_TOKEN", help="Requests must bear it.")] = None,
    **options: Any,
) -> None:
    """Answer requests over HTTP, and pick up a replaced model file or side table."""
    with needing_extra("serve"):
        from propense.serve.run import run
    run(
        model,
        host=host,
        port=port,
        token=token,
        users=options.get("users"),
        items=options.get("items"),
        rank_with=options.get("rank_with"),
        context=options.get("context"),
    )
