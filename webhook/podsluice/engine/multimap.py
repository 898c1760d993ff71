"""Maps from a key to many things, which keep no empty entries."""

from collections.abc import Collection, Hashable, ItemsView, Iterable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Member = TypeVar("Member", bound=Hashable)


class MultiMap(Generic[Key, Member]):
    """Members keep their order of arrival, so that a simulation is repeatable."""

    def __init__(self) -> None:
        self._members: dict[Key, dict[Member, None]] = {}

    def __getitem__(self, key: Key) -> Collection[Member]:
        return self._members.get(key, ())

    def __len__(self) -> int:
        return len(self._members)

    def members(self) -> list[Member]:
        return self.under(self._members)

    def under(self, keys: Iterable[Key]) -> list[Member]:
        return [member for found in filter(None, map(self._members.get, keys)) for member in found]

    def add(self, key: Key, member: Member) -> None:
        self._members.setdefault(key, {})[member] = None

    def discard(self, key: Key, member: Member) -> None:
        if (members := self._members.get(key)) is not None:
            members.pop(member, None)
            if not members:
                del self._members[key]


class Masks(Generic[Key]):
    """Sets of nodes as integers with one bit a node: 5,000 intersect in under a microsecond."""

    def __init__(self) -> None:
        self._masks: dict[Key, int] = {}

    def __getitem__(self, key: Key) -> int:
        return self._masks.get(key, 0)

    def __len__(self) -> int:
        return len(self._masks)

    def items(self) -> ItemsView[Key, int]:
        return self._masks.items()

    def set(self, key: Key, bit: int, present: bool) -> bool:
        """Returns whether that changed anything."""
        old = self._masks.get(key, 0)
        if bool(old & bit) == present:
            return False
        if new := old ^ bit:
            self._masks[key] = new
        else:
            del self._masks[key]
        return True

    def toggle(self, keys: Iterable[Key], bit: int) -> None:
        masks = self._masks
        for key in keys:
            if new := masks.get(key, 0) ^ bit:
                masks[key] = new
            else:
                del masks[key]
