"""PriorityClasses that pods can name at once."""

from typing import Any

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from lab.client import Client, HttpError

CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"


def add_priority_class(api: Client, name: str, value: int, **fields: Any) -> str:
    """Returns its path. Admission reads classes from a cache, and refuses a pod that is quicker than that."""
    api.post(CLASSES, {"metadata": {"name": name}, "value": value, **fields})
    spec = {"priorityClassName": name, "containers": [{"name": "probe", "image": "probe"}]}
    probe = {"metadata": {"generateName": "probe-"}, "spec": spec}
    refused = retry_if_exception_type(HttpError)
    until_admitted = Retrying(retry=refused, stop=stop_after_delay(30), wait=wait_fixed(0.05), reraise=True)
    until_admitted(api.post, "/api/v1/namespaces/kube-system/pods?dryRun=All", probe)
    return f"{CLASSES}/{name}"
