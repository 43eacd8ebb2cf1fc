"""The values of flags that only the commands have. `vendors.common.flags` has those that vendors use too."""

import math
import re

from protocol.errors import InputError, quoted
from protocol.text import comma_list, parse_count
from vendors.common.flags import labels, resource_name

_LARGEST_RATIO = 10
_MOST_LABELS = 4


def verbosity(text: str) -> int:
    """The chart of HAMi v2.4 gives its plugin `-v=false`."""
    return 0 if text == "false" else parse_count(text)


def part(text: str) -> float:
    """A percentage; or, up to 10 and with no sign, a ratio."""
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = math.nan
    if not 0 < number <= 1000:
        raise InputError(f"{quoted(text)} is not a percentage from 1 to 1000, such as 130%")
    is_ratio = number <= _LARGEST_RATIO and not text.endswith("%")
    return number if is_ratio else number / 100


def aliases(text: str) -> dict[str, str]:
    resources_by_alias = labels(text)
    for alias in resources_by_alias:
        if "/" not in resource_name(alias):
            raise InputError(f"alias {quoted(alias)} needs a domain, such as example.com/gpu")
    return resources_by_alias


def label_keys(text: str) -> tuple[str, ...]:
    keys = tuple(dict.fromkeys(comma_list(text)))
    for key in keys:
        if not re.fullmatch(r"([a-z0-9.-]{1,253}/)?[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", key):
            raise InputError(f"{quoted(key)} is not the key of a label, such as team or example.com/project")
    if len(keys) > _MOST_LABELS:
        raise InputError(f"it lists {len(keys)} labels, and the limit is {_MOST_LABELS}")
    return keys


def namespaced_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9-]+/[a-z0-9.-]+", text):
        raise InputError(f"{quoted(text)} is not of the form NAMESPACE/NAME")
    return text
