"""The demo's lines on gangs."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from placement.state.occupants import seconds_since_1970
from protocol.gangs.membership import membership_of
from protocol.objects import Pod

HEADINGS = "Gang", "Pods", "Started", "Nodes", "From second", "To second"

_Json = dict[str, Any]


def gang_rows(raw_pods: Sequence[_Json]) -> Iterator[tuple[object, ...]]:
    """The seconds count from when the first member of any gang was made."""
    gangs: dict[str, list[_Json]] = {}
    for raw in raw_pods:
        if membership := membership_of(msgspec.convert(raw, Pod)):
            gangs.setdefault(membership.name, []).append(raw)
    made = min((raw["metadata"]["creationTimestamp"] for members in gangs.values() for raw in members), default="")

    def last_second(times: list[str | None]) -> object:
        if not all(times):
            return "-"
        return round(max(seconds_since_1970(time) or 0 for time in times) - (seconds_since_1970(made) or 0))

    for name, members in gangs.items():
        nodes = [raw["spec"]["nodeName"] for raw in members if "nodeName" in raw["spec"]]
        started = last_second([raw["status"].get("startTime") for raw in members])
        yield name, len(members), len(nodes), ", ".join(sorted(set(nodes))), started, last_second([*map(_end, members)])


def _end(raw: _Json) -> str | None:
    ends = (
        each["state"].get("terminated", {}).get("finishedAt") for each in raw["status"].get("containerStatuses", ())
    )
    return max(filter(None, ends), default=None)
