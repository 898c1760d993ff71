"""A gunicorn worker that serves our routes on uvloop, with a shutdown that fails no request."""

import asyncio
import contextlib
import os
import signal
import ssl
import time
from typing import Any

import uvloop
from gunicorn.workers import base

from podsluice.serving.connection import RECEIVE_TIMEOUT, Connection, Connections

DRAIN_TIMEOUT = 8.0
_LINGER = 1.0
_HANDSHAKE_GRACE = 0.2
_BACKLOG = 2048


class Worker(base.Worker):  # type: ignore[misc]
    """gunicorn forks it, loads the `Routes` as `wsgi`, and replaces it if `notify` stops."""

    alive: bool

    def run(self) -> None:
        self._connections = Connections(self.wsgi)
        self._servers: list[asyncio.Server] = []
        self._stopping = asyncio.Event()
        self._hurried = False
        uvloop.run(self._serve())

    async def _serve(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self._stop)
        for number in (signal.SIGINT, signal.SIGQUIT):
            loop.add_signal_handler(number, self._stop_at_once)
        context: ssl.SSLContext | None = self.app.tls_context()
        tls: dict[str, Any] = {}
        if context:
            tls = {"ssl": context, "ssl_handshake_timeout": RECEIVE_TIMEOUT}
        self._servers = [
            await loop.create_server(
                lambda: Connection(self._connections), sock=listener.sock, backlog=_BACKLOG, **tls
            )
            for listener in self.sockets
        ]
        while self.alive and self.ppid == os.getppid():
            self.notify()
            self._connections.abort_overdue(time.monotonic())
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), 1.0)
        self._stop()
        await self._drain()

    def _stop(self) -> None:
        # The listeners go first, or a client told to reconnect could land in a doomed backlog.
        for server in self._servers:
            server.close()
        self.alive, self._connections.draining = False, True
        self._stopping.set()

    def _stop_at_once(self) -> None:
        self._hurried = True
        self._stop()

    async def _drain(self) -> None:
        """Every answer now says `Connection: close`, so connections in use end by themselves.

        Idle ones get a moment too, since a request may already be on its way.
        """
        began = time.monotonic()
        while not self._hurried and (waited := time.monotonic() - began) < DRAIN_TIMEOUT:
            if waited > _HANDSHAKE_GRACE and not self._connections.open:
                break
            if waited > _LINGER:
                self._connections.abort(busy_too=False)
            await asyncio.sleep(0.02)
        self._connections.abort(busy_too=True)
