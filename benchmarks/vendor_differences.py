"""Why we and HAMi differ on one pod. Each cause is a row in docs/reference/vendors.md, and is checked on the case."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from benchmarks.vendor_cases import Json
from protocol.codecs.assignment import decode_segments

_MOST = {"dcucores": 100, "vCore": 100, "vcore": 100, "sgpu-core": 16, "vxpu-memory": 98304}


class Case(NamedTuple):
    back_end: str
    step: str
    """admission, verdict, choice (we rule out the devices that HAMi chose) or annotations."""
    pod: Json
    in_use: Sequence[str]
    """The node's devices that have a pod."""
    ours: Any
    theirs: Any
    """Each is the words of a refusal, or the annotations."""

    def asks(self) -> Iterator[tuple[str, str]]:
        """Each resource by the end of its name, with its value."""
        for container in (*self.pod["spec"]["initContainers"], *self.pod["spec"]["containers"]):
            for resource, value in container["resources"].get("limits", {}).items():
                yield re.split("[/.]", resource)[-1], value

    @property
    def only_we_refuse(self) -> bool:
        return isinstance(self.ours, str) and not isinstance(self.theirs, str)

    @property
    def only_we_place(self) -> bool:
        return self.step == "verdict" and isinstance(self.theirs, str)

    @property
    def only_they_place(self) -> bool:
        return self.step in ("verdict", "choice") and self.only_we_refuse

    def has_selector(self, pattern: str) -> bool:
        return any(re.search(pattern, key) for key in self.pod["metadata"]["annotations"])


def devices_of(annotations: dict[str, str]) -> list[set[str]]:
    """For each container that has any."""
    value = next(value for key, value in annotations.items() if re.fullmatch(r"hami\.io/.*-allocated", key))
    return [{grant.device_id for grant in segment} for segment in decode_segments(value)]


def _indexes(annotations: dict[str, str]) -> list[list[int]]:
    return [sorted(int(re.findall(r"\d+", each)[-1]) for each in ids) for ids in devices_of(annotations)]


def _sizes(case: Case) -> bool:
    is_too_large = any(name in _MOST and int(value) > _MOST[name] for name, value in case.asks())
    is_odd_count = any(name in ("xpu", "vxpu") and value not in "1248" for name, value in case.asks())
    return case.step == "admission" and case.only_we_refuse and (is_too_large or is_odd_count)


def _pair(case: Case) -> bool:
    is_their_refusal = case.ours is None and "multiple devices" in str(case.theirs)
    return case.step == "admission" and is_their_refusal and ("Ascend910C", "2") in case.asks()


def _segments(case: Case) -> bool:
    def without_empty_ones(annotations: dict[str, str]) -> dict[str, list[list[str]]]:
        return {
            key: [sorted(each.split(":")) for each in value.split(";") if each] for key, value in annotations.items()
        }

    return case.step == "annotations" and without_empty_ones(case.ours) == without_empty_ones(case.theirs)


def _models(case: Case) -> bool:
    return case.only_they_place and case.has_selector("/use-(biren|va)$") and case.ours.startswith("CardTypeMismatch")


def _containers(case: Case) -> bool:
    return case.only_we_place and len(devices_of(case.ours)) > 1


def _init(case: Case) -> bool:
    if not case.only_they_place or not case.pod["spec"]["initContainers"]:
        return False
    return case.ours.startswith("CardNotFoundCustomFilterRule") or "init containers" in case.ours


def _is_linked(indexes: Sequence[int]) -> bool:
    in_one_wing = len({index // 4 for index in indexes}) == 1
    return in_one_wing or all(index ^ 4 in indexes for index in indexes)


def _wings(case: Case) -> bool:
    if not case.back_end.startswith("kunlun"):
        return False
    if case.only_we_place:  # With no pod on the node, HAMi's list of cards is in their order.
        return bool(case.in_use) and all(map(_is_linked, _indexes(case.ours)))
    return case.only_they_place and not all(map(_is_linked, _indexes(case.theirs)))


def _rows(case: Case) -> bool:
    if case.back_end != "neuron":
        return False
    if case.only_we_place:
        return bool(case.in_use) and "NumaNotFit" in case.theirs and len(devices_of(case.ours)[0]) > 1
    if not case.only_they_place:
        return False
    taken, apps = set(case.in_use), devices_of(case.theirs)[-len(case.pod["spec"]["containers"]) :]
    for ids in devices_of(case.theirs):
        if len(ids) > 1 and (ids & taken or case.has_selector("neuron-uuid")):
            return True
        taken |= ids if ids in apps else set()
    return False


_CAUSES: dict[str, Callable[[Case], bool]] = {
    "Sizes": _sizes,
    "Pair": _pair,
    "Segments": _segments,
    "Models": _models,
    "Wings": _wings,
    "Rows": _rows,
    "Init": _init,
    "Containers": _containers,
}


def cause_of(case: Case) -> str:
    return next((name for name, applies in _CAUSES.items() if applies(case)), "")
