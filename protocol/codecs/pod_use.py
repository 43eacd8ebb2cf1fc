"""What a pod uses of its devices' memory, on the pod itself, where its owner may read it."""

from collections.abc import Mapping

from protocol import keys
from protocol.codecs.reports import decode_memory
from protocol.objects import Pod


def used_memory(pod: Pod) -> Mapping[str, int]:
    """MiB by device. Empty if its node has reported none."""
    return decode_memory(pod.metadata.annotations.get(keys.POD_USE))
