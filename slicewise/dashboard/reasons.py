"""Why each waiting pod waits, kept up to date within a budget of time."""

import time
from collections.abc import Hashable
from typing import NamedTuple

from slicewise.cluster.view import Cluster
from slicewise.explaining.answer import Answer
from slicewise.explaining.explainer import Explainer, Surroundings, likeness

_BUDGET_S = 0.3


class _Known(NamedTuple):
    found_at_s: float
    answer: Answer | None


_UNKNOWN = _Known(0.0, None)


class Reasons:
    def __init__(self, cluster: Cluster) -> None:
        self.surroundings = Surroundings.unknown()
        self._cluster = cluster
        self._known: dict[str, _Known] = {}
        """By UID."""

    def of_waiting_pods(self) -> dict[str, Answer | None]:
        """By name. In a large cluster there is not time for all, so those explained longest ago go first."""
        pods = self._cluster.waiting_pods()
        known = self._known = {pod.metadata.uid: self._known.get(pod.metadata.uid, _UNKNOWN) for pod in pods}
        explainer = Explainer(self._cluster, self.surroundings)
        of_this_round: dict[Hashable, _Known] = {}
        deadline = time.monotonic() + _BUDGET_S
        for pod in sorted(pods, key=lambda pod: known[pod.metadata.uid].found_at_s):
            alike, now_s = likeness(self._cluster, pod), time.monotonic()
            if alike not in of_this_round and (now_s < deadline or not of_this_round):
                of_this_round[alike] = _Known(now_s, explainer.apart_from_its_place(pod))
            known[pod.metadata.uid] = of_this_round.get(alike, known[pod.metadata.uid])
        return {pod.full_name: known[pod.metadata.uid].answer for pod in pods}

    def of_pod(self, full_name: str) -> Answer | None:
        """Of any pod that has not ended, as of now."""
        pod = next((pod for pod in self._cluster.pods.values() if pod.full_name == full_name), None)
        return Explainer(self._cluster, self.surroundings).existing(pod) if pod else None
