"""What a card costs an hour, by its model."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from protocol.errors import InputError, quoted
from protocol.queues.config import QueueConfig
from protocol.text import comma_list

_PRICE = re.compile(r"[$€£]? ?([0-9]{1,9}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})(?: ?/ ?(?:h|hr|hour))?")


@dataclass(frozen=True)
class Prices:
    by_pattern: Mapping[str, float] = field(default_factory=dict)

    def of(self, model: str) -> float | None:
        """Patterns match as those of pools do, and the longest wins."""
        patterns = sorted(self.by_pattern, key=lambda pattern: -len(pattern.replace("*", "")))
        pools = QueueConfig({f"={pattern}": (pattern,) for pattern in patterns})
        pool = pools.pool_of(model)
        return self.by_pattern[pool[1:]] if pool.startswith("=") else None


def read_prices(text: str) -> Prices:
    """Raises InputError."""
    items = comma_list(text.replace(";", ","))
    if re.search(r"[0-9],[0-9]+\s*(?:$|[,;])", text):
        raise InputError(f"{quoted(text)} seems to have a decimal comma; write a point, like H100=2.50")
    prices: dict[str, float] = {}
    for item in items:
        model, _, price = (part.strip() for part in item.rpartition("="))
        found = _PRICE.fullmatch(price)
        if found is None:
            raise InputError(f"{quoted(item)} is not a price; write it like 2.50, or like H100=4,T4=0.35")
        if prices.setdefault(model or "*", float(found[1])) != float(found[1]):
            raise InputError(f"{quoted(model or '*')} has two prices; keep one")
    return Prices(prices)
