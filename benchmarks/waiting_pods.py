"""Pods that fit no node of `benchmarks.fleet`, each kind for a cause of its own. `step` makes a new shape of a kind."""

from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks import fleet
from benchmarks.fleet import Json
from vendors.nvidia.family import Nvidia

QUOTA_MIB = 50_000
"""For the namespace of the kinds that are `capped`. It is less than one card."""
PREFERENCE = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": {}}]}}

_MORE_THAN_A_CARD_MIB = 82_000
_AN_IDLE_CARD_MIB = 78_000
_OVER_HALF_A_CARD_MIB = 41_000


class Kind(NamedTuple):
    name: str
    make: Callable[[int], Json]
    percent: int
    """Of the shapes that wait."""
    capped: bool = False
    urgent: bool = False
    """It outranks the fleet's pods. No eviction helps it, so the search for victims tries every node."""


def pod_of(*limits: dict[str, int], annotations: dict[str, str] | None = None, **spec: Any) -> Json:
    """A container for each set of limits, whose names follow `nvidia.com/`."""
    pod = fleet.pod("", 0, namespace="", **spec)
    pod["metadata"]["annotations"] = annotations or {}
    pod["spec"]["containers"] = [
        {
            "name": f"c{number}",
            "image": "example.com/model:1",
            "resources": {"limits": {f"nvidia.com/{name}": str(amount) for name, amount in amounts.items()}},
        }
        for number, amounts in enumerate(limits)
    ]
    return pod


def _busy_cards(count: int) -> str:
    """One each of the first nodes."""
    held = (next(fleet.held_pods(number))["metadata"]["annotations"] for number in range(count))
    return ",".join(annotations[Nvidia().names.allocated].partition(",")[0] for annotations in held)


def _too_large(step: int) -> Json:
    return pod_of({"gpu": 1, "gpumem": _MORE_THAN_A_CARD_MIB + step})


def _eight_cards(step: int) -> Json:
    return pod_of({"gpu": 8, "gpumem": _AN_IDLE_CARD_MIB + step})


def _three_containers(step: int) -> Json:
    return pod_of(*[{"gpu": 2, "gpumem": _AN_IDLE_CARD_MIB + step}] * 3)


def _nine_containers(step: int) -> Json:
    return pod_of(*[{"gpu": 1, "gpumem": _OVER_HALF_A_CARD_MIB + step}] * 9)


def _nine_sizes(step: int) -> Json:
    """More than the table looks at, so each node needs the exact fit."""
    return pod_of(*({"gpu": 1, "gpumem": _OVER_HALF_A_CARD_MIB + step + size} for size in range(9)))


def _listed_cards(step: int) -> Json:
    wanted = {"nvidia.com/use-gpuuuid": _busy_cards(8)}
    return pod_of({"gpu": 1, "gpumem": _AN_IDLE_CARD_MIB + step}, annotations=wanted)


def _shunned_cards(step: int) -> Json:
    shunned = {"nvidia.com/nouse-gpuuuid": _busy_cards(16)}
    return pod_of({"gpu": 8, "gpumem": _AN_IDLE_CARD_MIB + step}, annotations=shunned)


def _with_preferences(step: int) -> Json:
    return pod_of({"gpu": 7, "gpumem": _AN_IDLE_CARD_MIB + step}, affinity=PREFERENCE)


def _most_of_a_card(step: int) -> Json:
    """Only the node tells what a percentage comes to, and so whether it is over the quota."""
    return pod_of({"gpu": 1, "gpumem-percentage": 70 + step % 30, "gpucores": step // 30})


KINDS = (
    Kind("one container", _too_large, 30),
    Kind("one container, of high priority", lambda step: _too_large(step + 1000), 10, urgent=True),
    Kind("eight cards", _eight_cards, 10),
    Kind("three containers", _three_containers, 14),
    Kind("nine containers", _nine_containers, 1),
    Kind("containers of nine sizes", _nine_sizes, 0),
    Kind("`use-gpuuuid`", _listed_cards, 10),
    Kind("`nouse-gpuuuid`", _shunned_cards, 5),
    Kind("soft preferences", _with_preferences, 10),
    Kind("a percentage, over its quota", _most_of_a_card, 10, capped=True),
)
