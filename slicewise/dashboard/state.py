"""What the page shows. It is worked out only when somebody asks, and reads nothing from the API server."""

import time

from slicewise.cluster.queues import describe_queues
from slicewise.cluster.report import Json, describe_cluster
from slicewise.cluster.view import Cluster
from slicewise.dashboard.changes import Changes
from slicewise.dashboard.reasons import Reasons
from slicewise.dashboard.winnings import describe_winnings
from slicewise.explaining.answer import Answer

MAX_WAITING = 200

_FRESH_S = 1.5


class State:
    def __init__(self, cluster: Cluster) -> None:
        self.reasons = Reasons(cluster)
        self.history: Json = {"days": [], "problems": []}
        self._cluster = cluster
        self._changes = Changes()
        self._report: Json = {}
        self._answers: dict[str, Answer | None] = {}
        self._stale_at = 0.0

    def whole(self) -> Json:
        """The report of `top`, and the first of the pods that wait."""
        self._refresh()
        first = list(self._answers.items())[:MAX_WAITING]
        waiting = [{"pod": name, "causes": _causes(answer), "change": _change(answer)} for name, answer in first]
        return {**self._report, "waiting": waiting, "waiting_count": len(self._answers)}

    def changes_since(self, version: str) -> Json:
        self._refresh()
        return self._changes.since(version)

    def _refresh(self) -> None:
        if time.monotonic() < self._stale_at:
            return
        report = self._report = describe_cluster(self._cluster)
        self._answers = self.reasons.of_waiting_pods()
        pods = {pod["pod"]: pod for pod in report["pods"]}
        for name, answer in self._answers.items():
            if name in pods:  # Else it is in a gang, and asks for no device.
                pods[name] = {**pods[name], "cause": _causes(answer)[0]}
        lists = {name: {item["name"]: item for item in report[name]} for name in ("nodes", "namespaces")}
        lists["winnings"] = {"all": describe_winnings(self._cluster, now_s=time.time())}
        lists["history"] = {"all": self.history}
        self._changes.update({**lists, "pods": pods, "gangs": self._gangs(pods), **self._queues()})
        self._stale_at = time.monotonic() + _FRESH_S

    def _queues(self) -> dict[str, dict[str, Json]]:
        if not self._cluster.settings.queues:
            return {}
        report = describe_queues(self._cluster)
        jobs = [{**job, "pods": job["pods"][:1]} for job in report["jobs"][:MAX_WAITING]]
        line = {"problems": report["problems"], "pools": report["pools"], "more": len(report["jobs"]) - len(jobs)}
        queues = {queue["name"]: {"name": queue["name"], "pools": queue["pools"]} for queue in report["queues"]}
        return {"queues": queues, "line": {"all": {**line, "jobs": jobs}}}

    def _gangs(self, pods: dict[str, Json]) -> dict[str, Json]:
        """Each with one of its pods, to which the page links."""
        gangs = {gang["name"]: gang for gang in self._report.get("gangs", ())}
        for key, gang in self._cluster.ledger.gangs.all.items():
            if str(key) in gangs:
                waiting = sorted(member.pod.full_name for member in gang.unbound.values())
                names = [*waiting, *sorted(f"{key.namespace}/{member.name}" for member in gang.bound.values())]
                answer = self._answers.get(names[0])
                cause = " ".join(_causes(answer)[:2]).removeprefix(f"is in gang {key.name}, which ") if answer else ""
                shown = next((name for name in names if name in pods), names[0])
                gangs[str(key)] = {**gangs[str(key)], "pod": shown, "cause": cause}
        return gangs


def _causes(answer: Answer | None) -> list[str]:
    if answer is None:
        return ["not looked at yet"]
    if answer.summary.endswith(":"):
        return answer.details + answer.notes
    return [answer.summary, *answer.details, *answer.notes]


def _change(answer: Answer | None) -> str:
    return answer.change if answer else ""
