"""Starts the server."""

import ipaddress
import logging
import socket
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

import uvicorn

from propense.core.errors import InputError
from propense.core.progress import logger
from propense.serve.app import create_app
from propense.serve.reloader import ModelReloader, log

_SECONDS_TO_FINISH = 5
"""How long open requests may go on after SIGTERM. Docker kills a process after 10."""


def run(
    model: Path,
    host: str,
    port: int,
    token: str | None,
    users: str | None,
    items: str | None,
    rank_with: str | None = None,
    context: Mapping[str, str] | None = None,
) -> None:
    """Serve a model file until the process is stopped. The port opens only once the model is warm."""
    try:
        family, *_, address = socket.getaddrinfo(host or "0.0.0.0", port, type=socket.SOCK_STREAM)[0]
    except (socket.gaierror, UnicodeError) as error:
        raise InputError(f"--host {host}: {error}.") from None
    if not token and not ipaddress.ip_address(address[0]).is_loopback:
        raise InputError(f"--host {host} lets other machines in. Set a token first, in PROPENSE_TOKEN or --token.")
    log.setLevel(logging.INFO)
    log.info("Loading %s and warming it up.", model)
    logger.setLevel(logging.ERROR)  # Notes about a request's rows would fill the log.
    reloader = ModelReloader(model, users, items, rank_with, context)
    config = uvicorn.Config(
        create_app(reloader, token),
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        ws="none",
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    with (
        closing(socket.create_server(address[:2], family=family, backlog=config.backlog)) as listener,
        reloader.watching(),
    ):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        log.info("Ready on http://%s:%d", f"[{host}]" if ":" in host else host, listener.getsockname()[1])
        uvicorn.Server(config).run([listener])
