"""The pages of a consistent list: compressed, bounded by bytes, and asked for ahead of time."""

import contextlib
import json
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import msgspec
import urllib3

from podsluice.kube.client import Api, ApiError, Params
from podsluice.kube.read_ahead import read_ahead
from podsluice.kube.streams import LARGEST_OBJECT, read_at_most
from podsluice.model import wire
from podsluice.model.salvage import DECODE_ERRORS, parse_leniently

_MOST_ITEMS = 500
_LARGEST_PAGE = 12 * 2**20
_PAGE_TIMEOUT = 30.0
_REVISION_TIMEOUT = 5.0


class ListMetadata(wire.Wire, frozen=True):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class Page(msgspec.Struct):
    metadata: ListMetadata
    items: list[msgspec.Raw] | None = None


class _UntypedPage(msgspec.Struct):
    metadata: ListMetadata
    items: list[Any] | None = None


class _Request(NamedTuple):
    token: str
    limit: int


class Pages:
    """Iterating raises ApiError."""

    def __init__(self, api: Api, path: str, params: Params, timeout: float = _PAGE_TIMEOUT) -> None:
        self._api, self._path, self._params, self._timeout = api, path, params, timeout
        self._ahead: tuple[_Request, urllib3.BaseHTTPResponse] | None = None

    def __iter__(self) -> Iterator[Page]:
        return read_ahead(self._pages())

    def _pages(self) -> Generator[Page, None, None]:
        request, is_steady = _Request("", _MOST_ITEMS), False
        try:
            while True:
                # The server counts only items, so a page that proves too large is asked for again.
                if (body := self._read(request, is_steady=is_steady)) is None:
                    request, is_steady = _Request(request.token, max(1, request.limit // 16)), False
                    continue
                page = self._split(body)
                yield page
                if not page.metadata.next_page:
                    return
                limit = _next_limit(request.limit, len(page.items or ()), len(body))
                is_steady = limit == request.limit
                request = _Request(page.metadata.next_page, limit)
        finally:
            self._drop_ahead()

    def version(self) -> str:
        return self._split(self._read(_Request("", 1)) or b"").metadata.resource_version

    def _read(self, request: _Request, *, is_steady: bool = False) -> bytes | None:
        """None if a page of fewer items is needed."""
        if self._ahead and self._ahead[0] == request:
            (_, response), self._ahead = self._ahead, None
        else:
            self._drop_ahead()
            response = self._ask(request)

        def ask_ahead(start: bytes) -> None:
            # The server makes the next page meanwhile. Only a steady limit can be foreseen.
            if is_steady and (token := _token_in(start)):
                self._ahead = (following := _Request(token, request.limit)), self._ask(following)

        most = _LARGEST_PAGE if request.limit > 1 else LARGEST_OBJECT
        body = read_at_most(response, most, ask_ahead)
        if body is None and request.limit == 1:
            raise ApiError(0, f"one item of {self._path} is larger than {most >> 20} MiB")
        return body

    def _ask(self, request: _Request) -> urllib3.BaseHTTPResponse:
        params = {**self._params, "limit": request.limit}
        if request.token:
            params["continue"] = request.token
        return self._api.open(
            "GET", self._path, params=params, timeout=self._timeout, stream=True, compressed=True
        )

    def _drop_ahead(self) -> None:
        if self._ahead:
            (_, response), self._ahead = self._ahead, None
            response.close()
            response.release_conn()

    def _split(self, body: bytes) -> Page:
        with contextlib.suppress(*DECODE_ERRORS):
            return msgspec.json.decode(body, type=Page)
        try:
            page = msgspec.convert(parse_leniently(body), _UntypedPage)
        except msgspec.DecodeError as error:
            raise ApiError(
                0, f"the answer for {self._path} is not a Kubernetes list: {error}"
            ) from error
        return Page(page.metadata, [msgspec.Raw(json.dumps(item)) for item in page.items or ()])


def current_version(api: Api, path: str, params: Params) -> str:
    """The store's revision now, from a consistent list of one item. Raises ApiError."""
    return Pages(api, path, params, _REVISION_TIMEOUT).version()


def _next_limit(limit: int, items: int, size: int) -> int:
    """Aims at half the largest page. A limit near that stays, so that pages can be foreseen."""
    if not items:
        return limit
    wanted = max(1, min(items * _LARGEST_PAGE // (2 * size), 4 * limit, _MOST_ITEMS))
    return limit if limit * 0.85 <= wanted < min(limit * 1.5, _MOST_ITEMS) else wanted


def _token_in(start: bytes) -> str:
    """For the next page, if the metadata comes before the items, as it does for built-in kinds."""
    head, found, _ = start.partition(b',"items":')
    try:
        return msgspec.json.decode(head + b"}", type=Page).metadata.next_page if found else ""
    except DECODE_ERRORS:
        return ""
