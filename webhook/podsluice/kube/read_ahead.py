"""Reads a generator's next item in a thread, while the caller works on the last."""

import threading
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from typing import TypeVar

Item = TypeVar("Item")


def read_ahead(source: Generator[Item, None, None]) -> Iterator[Item]:
    """The same items and errors. If the caller gives up, `source` is closed once it is free."""
    item = next(source, None)
    while item is not None:
        coming: Future[Item | None] = Future()
        # Not an executor's thread: a server that hangs would keep the process from ending.
        threading.Thread(target=_read_next, args=(source, coming), daemon=True).start()
        try:
            yield item
            item = coming.result()
        except BaseException:
            coming.add_done_callback(lambda _: source.close())
            raise


def _read_next(source: Iterator[Item], coming: Future[Item | None]) -> None:
    try:
        coming.set_result(next(source, None))
    except Exception as error:
        coming.set_exception(error)
