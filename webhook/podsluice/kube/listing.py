"""Consistent lists, an object at a time."""

from collections.abc import Iterator
from typing import Generic

import msgspec

from podsluice.kube.client import Api, Params
from podsluice.kube.pages import Pages
from podsluice.kube.unreadable import Item, Unreadable
from podsluice.model.salvage import DECODE_ERRORS, parse_leniently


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
        for page in Pages(self._api, self._path, self._params):
            for text in page.items or ():
                try:
                    item: Item | None = self._decoder.decode(text)
                except DECODE_ERRORS:
                    item = self.unreadable.read(parse_leniently(bytes(text)), self._item_type)
                if item is not None:
                    yield item
            if not page.metadata.next_page:
                self.version = page.metadata.resource_version
