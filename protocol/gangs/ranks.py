"""A member's place in its gang."""

import re

from protocol.objects import Pod

Rank = tuple[bool, int, int, int, str]

_JOB_INDEX = "jobset.sigs.k8s.io/job-global-index"
_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
_WORKER_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"
_INDEX_KEYS = (
    *("kueue.x-k8s.io/pod-group-pod-index", _COMPLETION_INDEX, _WORKER_INDEX),
    *("training.kubeflow.org/replica-index", "apps.kubernetes.io/pod-index"),
)
_EXCLUSIVE_KEYS = ("alpha.jobset.sigs.k8s.io/exclusive-topology", "leaderworkerset.sigs.k8s.io/exclusive-topology")
_NUMBER_AT_THE_END = re.compile(r"[0-9]{1,9}$")


def rank_of(pod: Pod) -> Rank:
    """The smallest comes first. Without an index, the number at the end of the name decides."""
    labels, name = pod.metadata.labels, pod.metadata.name
    index = next((text for key in _INDEX_KEYS if (text := _said(pod, key))), "")
    is_worker = labels.get("training.kubeflow.org/replica-type", "").lower() not in ("master", "launcher", "chief")
    return is_worker, _number(labels.get(_JOB_INDEX, "")), _number(index), _number(name), name


def is_leader(pod: Pod) -> bool:
    return (_said(pod, _WORKER_INDEX) or _said(pod, _COMPLETION_INDEX)) == "0"


def exclusive_level(pod: Pod) -> str:
    """If it has one, its controller makes the followers once their leader is bound, and pins them to its domain."""
    return next((level for key in _EXCLUSIVE_KEYS if (level := pod.metadata.annotations.get(key))), "")


def _said(pod: Pod, key: str) -> str:
    return pod.metadata.labels.get(key) or pod.metadata.annotations.get(key, "")


def _number(text: str) -> int:
    found = _NUMBER_AT_THE_END.search(text[-9:])
    return int(found[0]) if found else 0
