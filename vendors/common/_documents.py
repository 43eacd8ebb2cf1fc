"""Rules that people's documents obey, whichever library parses them."""

from collections.abc import Iterable
from typing import Any

from protocol.errors import quoted

_MAX_ALIASED_MIB = 1
_LONGEST_SHOWN_KEY = 200
_PUNCTUATION_BYTES = 2  # What any value takes beside its text, as in `- ` or `: `.

Pair = tuple[object, object]


def section_of(pairs: Iterable[Pair], *, merged: Iterable[Pair] = ()) -> dict[str, object]:
    """With keys in lower case. `pairs` win over `merged`. Raises ValueError if they have a key twice."""
    own: dict[str, object] = {}
    for key, value in pairs:
        name = _name(key)
        if name in own:
            raise ValueError(f"key {quoted(name)} is given twice")
        own[name] = value
    return {_name(key): value for key, value in merged} | own


def _name(key: object) -> str:
    if isinstance(key, dict | list):  # As in a template that was not filled in. Its quotes double at each level.
        return str(key)[:_LONGEST_SHOWN_KEY]
    return str(key).strip().lower()


def check_aliases(root: Any) -> None:
    """Aliases can make a small file stand for a huge one. `root` is a YAML node. Raises ValueError."""
    seen = {id(root)}
    to_visit = [root]
    aliased_bytes = 0
    while to_visit:
        for node in _children(to_visit.pop()):
            if id(node) in seen:
                aliased_bytes += _PUNCTUATION_BYTES + (len(node.value) if node.id == "scalar" else 0)
            if aliased_bytes > _MAX_ALIASED_MIB * 2**20:
                raise ValueError(
                    f"its aliases (*name) stand for more than {_MAX_ALIASED_MIB} MiB; "
                    "use fewer, and none inside the value that it names"
                )
            seen.add(id(node))
            to_visit.append(node)


def _children(node: Any) -> list[Any]:
    if node.id == "mapping":
        return [key_or_value for pair in node.value for key_or_value in pair]
    return list(node.value) if node.id == "sequence" else []
