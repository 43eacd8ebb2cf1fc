"""The one program that a stand-in kubelet can run: `sleep SECONDS`, in a Job's pod."""

from datetime import UTC, datetime
from typing import Any


def sleep_s(pod: dict[str, Any]) -> int | None:
    """After how long the pod succeeds, if it does."""
    owners = pod["metadata"].get("ownerReferences", ())
    commands = [[*each.get("command", ()), *each.get("args", ())] for each in pod["spec"]["containers"]]
    only_sleeps = all(len(words) == 2 and words[0] == "sleep" and words[1].isdecimal() for words in commands)
    if only_sleeps and any(owner["kind"] == "Job" for owner in owners):
        return max(int(seconds) for _, seconds in commands)
    return None


def succeeded(pod: dict[str, Any]) -> dict[str, Any]:
    """A patch of its status."""
    state = {"running": None, "terminated": {"exitCode": 0, "finishedAt": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"}}
    statuses = [{"name": each["name"], "image": each["image"], "state": state} for each in pod["spec"]["containers"]]
    conditions = [{"type": kind, "status": "False"} for kind in ("ContainersReady", "Ready")]
    status = {"phase": "Succeeded", "containerStatuses": statuses, "conditions": conditions}
    return {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status}
