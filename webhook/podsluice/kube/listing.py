"""Consistent lists, in compressed pages that are bounded by bytes."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any, Generic

import msgspec
import urllib3

from podsluice.kube.client import Api, ApiError, Params
from podsluice.kube.streams import LARGEST_OBJECT, read_at_most
from podsluice.kube.unreadable import Item, Unreadable
from podsluice.model import wire
from podsluice.model.salvage import DECODE_ERRORS, parse_leniently

_MOST_ITEMS = 500
_LARGEST_PAGE = 12 * 2**20
_PAGE_TIMEOUT = 30.0
_REVISION_TIMEOUT = 5.0


class _ListMetadata(wire.Wire, frozen=True):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct):
    metadata: _ListMetadata
    items: list[msgspec.Raw] | None = None


class _UntypedPage(msgspec.Struct):
    metadata: _ListMetadata
    items: list[Any] | None = None


class Listing(Generic[Item]):
    """A consistent list, read a page at a time. `version` is set once it has been read.

    Iterating raises ApiError, but never because of what one object holds.
    """

    def __init__(
        self,
        api: Api,
        path: str,
        item_type: type[Item],
        params: Params | None = None,
        unreadable: Unreadable | None = None,
    ) -> None:
        self._api, self._path, self._params = api, path, params or {}
        self._item_type = item_type
        self.unreadable = Unreadable(path.rpartition("/")[2]) if unreadable is None else unreadable
        self._decoder = msgspec.json.Decoder(item_type)
        self.version = ""

    def __iter__(self) -> Iterator[Item]:
        # One at a time: a whole page of objects would fill the CPU's cache, and fragment the heap.
        for items in self._pages():
            for text in items:
                try:
                    item: Item | None = self._decoder.decode(text)
                except DECODE_ERRORS:
                    item = self.unreadable.read(parse_leniently(bytes(text)), self._item_type)
                if item is not None:
                    yield item

    def _pages(self) -> Iterator[list[msgspec.Raw]]:
        params, limit = dict(self._params), _MOST_ITEMS
        response = _ask(self._api, self._path, params, limit, _PAGE_TIMEOUT)
        try:
            while True:
                # The server counts only items, so a page that proves too large is asked for again.
                items: list[msgspec.Raw] = []
                if (body := _read(response, self._path, limit)) is None:
                    limit = max(1, limit // 16)
                else:
                    page = _split(body, self._path)
                    items = page.items or []
                    if not page.metadata.next_page:
                        break
                    params["continue"] = page.metadata.next_page
                    if items:
                        filling_half = len(items) * _LARGEST_PAGE // (2 * len(body))
                        limit = max(1, min(filling_half, 4 * limit, _MOST_ITEMS))
                # Asking first lets the server make the next page while we read this one.
                response = _ask(self._api, self._path, params, limit, _PAGE_TIMEOUT)
                yield items
        finally:
            response.close()
            response.release_conn()
        yield items
        self.version = page.metadata.resource_version


def current_version(api: Api, path: str, params: Params) -> str:
    """The store's revision now, from a consistent list of one item. Raises ApiError."""
    body = _read(_ask(api, path, params, 1, _REVISION_TIMEOUT), path, 1)
    return _split(body or b"", path).metadata.resource_version


def _ask(
    api: Api, path: str, params: Params, limit: int, timeout: float
) -> urllib3.BaseHTTPResponse:
    params = {**params, "limit": limit}
    return api.open("GET", path, params=params, timeout=timeout, stream=True, compressed=True)


def _read(response: urllib3.BaseHTTPResponse, path: str, limit: int) -> bytes | None:
    """None if a page of fewer items is needed."""
    body = read_at_most(response, _LARGEST_PAGE if limit > 1 else LARGEST_OBJECT)
    if body is None and limit == 1:
        raise ApiError(0, f"one item of {path} is larger than {LARGEST_OBJECT >> 20} MiB")
    return body


def _split(body: bytes, path: str) -> _Page:
    with contextlib.suppress(*DECODE_ERRORS):
        return msgspec.json.decode(body, type=_Page)
    try:
        page = msgspec.convert(parse_leniently(body), _UntypedPage)
    except msgspec.DecodeError as error:
        raise ApiError(0, f"the answer for {path} is not a Kubernetes list: {error}") from error
    return _Page(page.metadata, [msgspec.Raw(json.dumps(item)) for item in page.items or ()])
