"""Reads streamed responses, never holding more than a set number of bytes."""

import contextlib
import io
import socket
from collections.abc import Callable, Iterator

import msgspec
import urllib3
from zlib_ng import zlib_ng

from podsluice.kube.client import ApiError

LARGEST_OBJECT = 64 * 2**20
"""Far above what the largest object in etcd, 1.5 MiB by default, can become as JSON."""

_CHUNK = 65536
_GZIP_FORMAT = 16 + zlib_ng.MAX_WBITS
# A peer that has gone is noticed within 20 s, and the API server sees no request.
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 3, "TCP_KEEPCNT": 3}


def read_at_most(
    response: urllib3.BaseHTTPResponse, most: int, on_start: Callable[[bytes], None]
) -> bytes | None:
    """The whole body, decompressed, or None if it is longer. Raises ApiError if it breaks.

    `on_start` gets the first bytes as soon as they come.
    """
    body = io.BytesIO()
    chunks = _chunks(response.stream(_CHUNK, decode_content=False))
    is_compressed = response.headers.get("Content-Encoding", "").lower() == "gzip"
    try:
        for chunk in _decompressed(chunks) if is_compressed else chunks:
            if not body.tell():
                on_start(chunk)
            body.write(chunk)
            if body.tell() > most:
                return None
    finally:
        response.close()  # A connection whose answer was read to the end is back in the pool.
        response.release_conn()
    return body.getvalue()


def bounded_lines(response: urllib3.BaseHTTPResponse) -> Iterator[bytes]:
    """Lines as they come. Raises ApiError if the stream breaks, DecodeError if one is endless."""
    begun = bytearray()
    for chunk in _chunks(response.stream(_CHUNK)):
        *lines, rest = chunk.split(b"\n")
        if lines and begun:
            lines[0] = bytes(begun) + lines[0]
            begun.clear()
        yield from filter(None, lines)
        begun += rest
        if len(begun) > LARGEST_OBJECT:
            raise msgspec.DecodeError(f"a line is longer than {LARGEST_OBJECT >> 20} MiB")


def allow_silence(response: urllib3.BaseHTTPResponse, seconds: float) -> None:
    """Lets an open stream be quiet for that long, while TCP checks that its peer is there."""
    connected = getattr(response.connection, "sock", None)
    if connected is None:
        return
    with contextlib.suppress(OSError):
        connected.settimeout(seconds)
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _KEEPALIVE.items():
            if hasattr(socket, option):
                connected.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)


def _decompressed(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """In pieces of bounded size. zlib-ng takes under half the time of urllib3's zlib."""
    gzip = zlib_ng.decompressobj(_GZIP_FORMAT)
    try:
        for chunk in chunks:
            while piece := gzip.decompress(chunk, _CHUNK):
                yield piece
                chunk = gzip.unconsumed_tail
            if gzip.unused_data:
                raise ApiError(0, "the stream broke: it goes on after its compressed data")
    except zlib_ng.error as error:  # type: ignore[misc]  # Its stub calls it an instance.
        raise ApiError(0, f"the stream broke: {error}") from error
    if not gzip.eof:
        raise ApiError(0, "the stream broke: its compressed data is cut short")


def _chunks(stream: Iterator[bytes]) -> Iterator[bytes]:
    try:
        yield from stream
    except (urllib3.exceptions.HTTPError, OSError) as error:
        raise ApiError(0, f"the stream broke: {error}") from error
