"""The answer to /prioritize."""

from collections.abc import Iterable, Mapping

from placement.search.finder import Standing
from scheduler import wire


def host_priorities(names: Iterable[str], standings: Mapping[str, Standing]) -> list[wire.HostPriority]:
    """The node that the policy likes best gets the highest score, and the one that it likes least gets 0."""
    merits = _merits(standings)
    lowest = min(merits.values(), default=0.0)
    span = max(merits.values(), default=0.0) - lowest or 1.0
    return [
        wire.HostPriority(name, round(wire.MAX_SCORE * (merits.get(name, lowest) - lowest) / span))
        for name in dict.fromkeys(names)
    ]


def _merits(standings: Mapping[str, Standing]) -> dict[str, float]:
    """Higher is better. The nodes whose cards can be closest lead all others."""
    merits = {name: -standing.score for name, standing in standings.items()}
    distances = {standing.least_distance for standing in standings.values()}
    if len(distances) > 1:
        nearest = min(distances)
        lead = 2 * (max(merits.values()) - min(merits.values())) or 1.0
        for name, standing in standings.items():
            if standing.least_distance == nearest:
                merits[name] += lead
    return merits
