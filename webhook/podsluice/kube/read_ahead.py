"""Reads a generator's next item in a thread, while the caller works on the last."""

from collections.abc import Generator, Iterator
from typing import TypeVar

from podsluice.kube.threads import in_daemon_thread

Item = TypeVar("Item")


def read_ahead(source: Generator[Item, None, None]) -> Iterator[Item]:
    """The same items and errors. If the caller gives up, `source` is closed once it is free."""
    item = next(source, None)
    while item is not None:
        coming = in_daemon_thread("read-ahead", lambda: next(source, None))
        try:
            yield item
            item = coming.result()
        except BaseException:
            coming.add_done_callback(lambda _: source.close())
            raise
