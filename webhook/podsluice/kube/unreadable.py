"""The objects of one collection that could be read only in part."""

import logging
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec

from podsluice.model import wire
from podsluice.model.salvage import salvage
from podsluice.model.text import first_few, printable

log = logging.getLogger(__name__)

Item = TypeVar("Item", bound=wire.Stored)

_MOST_FIELDS, _MOST_NAMED, _LONGEST_LINE = 3, 10, 600


class Unreadable:
    """Logs each object once. One thread writes, and any may read."""

    def __init__(self, resource: str) -> None:
        self._resource = resource
        self._fields: dict[str, str] = {}
        self._logged: set[str] = set()

    def __len__(self) -> int:
        return len(self._fields)

    def read(self, value: Any, item_type: type[Item]) -> Item | None:
        """What can be read of a parsed object. The rest is noted."""
        try:
            item, left_out = salvage(value, item_type)
        except msgspec.ValidationError:
            whole = value if isinstance(value, dict) else {}
            self.note(salvage(whole, wire.Stored)[0].metadata, ["any field"])
            return None
        if left_out:
            self.note(item.metadata, left_out)
        return item

    def note(self, metadata: wire.StoredMetadata, fields: Sequence[str]) -> None:
        name = _name_of(metadata)
        self._fields[name] = printable(first_few(fields, _MOST_FIELDS), _LONGEST_LINE)
        if name not in self._logged:
            self._logged.add(name)
            log.warning("%s", self._line(name, self._fields[name]))

    def before_change(self, metadata: wire.StoredMetadata) -> None:
        """The new version is noted again if it is no better."""
        if self._fields:
            self._fields.pop(_name_of(metadata), None)

    def deleted(self, metadata: wire.StoredMetadata) -> None:
        if self._logged:
            self._fields.pop(_name_of(metadata), None)
            self._logged.discard(_name_of(metadata))

    def before_list(self) -> None:
        self._logged, self._fields = set(self._fields), {}

    def warnings(self) -> list[str]:
        found = sorted(self._fields.copy().items())
        lines = [self._line(name, fields) for name, fields in found[:_MOST_NAMED]]
        if (more := len(found) - _MOST_NAMED) > 0:
            lines.append(f"{self._resource}: {more:,} more are read only in part")
        return lines

    def _line(self, name: str, fields: str) -> str:
        return f"{self._resource} {name} is read only in part, without {fields}"


def _name_of(metadata: wire.StoredMetadata) -> str:
    return f"{metadata.namespace}/{metadata.name}" if metadata.namespace else metadata.name
