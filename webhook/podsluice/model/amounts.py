"""A number of pods or a percentage of the replicas, as in `maxSurge` and `maxUnavailable`."""

import re
from typing import NamedTuple

_PERCENTAGE = re.compile(r"([0-9]{1,9})%")


class Amount(NamedTuple):
    value: int
    is_percentage: bool = False

    def of(self, replicas: int, *, round_up: bool) -> int:
        if not self.is_percentage:
            return self.value
        return (self.value * replicas + 99 * round_up) // 100


def parse_amount(written: object) -> Amount | None:
    """From a value such as `2` or `"25%"`. None for anything else, a negative number included."""
    if isinstance(written, str) and (share := _PERCENTAGE.fullmatch(written)):
        return Amount(int(share[1]), is_percentage=True)
    return Amount(written) if type(written) is int and written >= 0 else None
