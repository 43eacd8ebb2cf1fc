"""Making sure that a Binding which may still be on its way can never land."""

import time

from kube.api import Api, ApiError, pod_path
from protocol import keys
from protocol._versions import is_newer
from protocol.objects import Pod


async def touch(api: Api, pod: Pod, *, if_version: str = "") -> Pod:
    """Change a pod in a way that means nothing. kube-scheduler then tries it again, and older Bindings fail."""
    return await api.annotate_pod(pod, {keys.RETRY: str(time.time_ns())}, if_version=if_version)


async def fence(api: Api, pod: Pod, *, sent_version: str = "") -> Pod | None:
    """Return the pod, now either bound or safe from every earlier Binding; None if it is gone. Raises ApiError.

    A Binding names a version of the pod, so anybody's change fences it as well as ours. Give `sent_version` if that of
    the last Binding is known.
    """
    current = await _find(api, pod)
    if current is None or is_settled(current, sent_version=sent_version):
        return current
    version = current.metadata.resource_version
    try:
        return await touch(api, current, if_version=version)
    except ApiError as error:
        if error.status not in (404, 409):
            raise
        current = await _find(api, pod)
        if current is None or is_settled(current, sent_version=version):
            return current
        raise  # The pod is as it was, so this was an admission webhook's choice of status.


def is_settled(pod: Pod, *, sent_version: str) -> bool:
    """Whether a Binding for that version has landed, or never can. None can on a pod that is being deleted."""
    has_changed = bool(sent_version) and is_newer(pod.metadata.resource_version, than=sent_version)
    return has_changed or bool(pod.spec.node_name or pod.metadata.deletion_timestamp)


async def _find(api: Api, pod: Pod) -> Pod | None:
    current = await api.find(pod_path(pod.metadata.namespace, pod.metadata.name), Pod)
    return current if current and current.metadata.uid == pod.metadata.uid else None
