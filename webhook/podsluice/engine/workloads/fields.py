"""Reads a manifest by dotted paths, so that a wrong value is reported with its line."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from podsluice.engine.workloads.manifest_types import read_as
from podsluice.model.amounts import parse_amount
from podsluice.policy.documents import Document
from podsluice.policy.problems import InputError, quoted

Json = dict[str, Any]
Value = TypeVar("Value")


@dataclass(frozen=True, slots=True)
class Fields:
    """A value in a document, and where it stands. An absent field has the value None.

    A path that starts with `/` starts at the top of the document. A field of the wrong type
    raises InputError.
    """

    document: Document
    value: Any
    path: tuple[str | int, ...] = ()

    @classmethod
    def of(cls, document: Document) -> "Fields":
        return cls(document, document.body)

    def at(self, path: str) -> "Fields":
        found = Fields.of(self.document) if path.startswith("/") else self
        for key in filter(None, path.lstrip("/").split(".")):
            found = found.child(key)
        return found

    def child(self, key: str) -> "Fields":
        if not isinstance(self.value, dict | None):
            self.read(Json)
        entries = self.value or {}
        if key not in entries:
            for slip in (written for written in entries if written.lower() == key.lower()):
                raise self.child(slip).error(f"unknown field {quoted(slip)}", f"use '{key}'")
        return Fields(self.document, entries.get(key), (*self.path, key))

    def parent(self, levels: int = 1) -> "Fields":
        path = self.path[: len(self.path) - levels]
        value: Any = self.document.body
        for step in path:
            value = value[step]
        return Fields(self.document, value, path)

    def each(self, path: str) -> Iterator["Fields"]:
        """What is present at a path in which `*` is every item, and a number is one item."""
        step, _, rest = path.partition(".")
        if self.value is None:
            return
        if not step:
            yield self
        elif step == "*" or (step.isdecimal() and isinstance(self.value, list)):
            for item in self._items():
                if step in ("*", str(item.path[-1])):
                    yield from item.each(rest)
        else:
            yield from self.child(step).each(rest)

    def _items(self) -> Iterator["Fields"]:
        value = self.value
        items = value.items() if isinstance(value, dict) else enumerate(self.read(list[Any]))
        return (Fields(self.document, item, (*self.path, key)) for key, item in items)

    def read(self, shape: type[Value]) -> Value:
        return read_as(shape, self.document, self.value, self.path)

    def text(self, path: str, default: str = "") -> str:
        found = self.at(path)
        return default if found.value is None else found.read(str)

    def count(self, path: str, default: int = 1) -> int:
        found = self.at(path)
        if found.value is None:
            return default
        if (number := found.read(int)) < 0:
            raise found.error("is negative", "use 0 or more")
        return number

    def amount(self, path: str, default: int | str) -> int | str:
        """A count, or a percentage such as `25%`."""
        found = self.at(path)
        if (value := found.value) is None:
            return default
        if isinstance(value, int | str) and parse_amount(value):
            return value
        message, fix = "is neither a number of pods nor a percentage", "write it like 2 or '25%'"
        raise found.error(message, fix)

    def error(self, message: str, fix: str) -> InputError:
        return InputError([self.document.problem(self.path, message, fix)])
