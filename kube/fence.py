"""Making sure that a Binding which may still be on its way can never land."""

import time

from kube.api import Api, ApiError, pod_path
from protocol import keys
from protocol.objects import Pod


async def touch(api: Api, pod: Pod, *, if_version: str = "") -> Pod:
    """Change a pod in a way that means nothing. kube-scheduler then tries it again, and older Bindings fail."""
    return await api.annotate_pod(pod, {keys.RETRY: str(time.time_ns())}, if_version=if_version)


async def fence(api: Api, pod: Pod) -> Pod | None:
    """Return the pod, now either bound or safe from every earlier Binding; None if it is gone."""
    while True:
        current = await api.find(pod_path(pod.metadata.namespace, pod.metadata.name), Pod)
        if current is None or current.metadata.uid != pod.metadata.uid:
            return None
        if current.spec.node_name:
            return current
        try:
            return await touch(api, current, if_version=current.metadata.resource_version)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
