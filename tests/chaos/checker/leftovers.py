"""What must not last once the cluster is left alone."""

import json

from tests.chaos.checker.disturbances import parts_of
from tests.chaos.checker.pods import NOMINATION, RESIZE, RESIZE_STATUS, annotations_of, gang_of, name_of, node_of

LOCK = "hami.io/mutex.lock"
INSTANCES = "slicewise.io/node-nvidia-slices"


def left_on_node(node, room):
    name, annotations = name_of(node), annotations_of(node)
    if LOCK in annotations:
        yield f"lock left on {name}"
    for each in json.loads(annotations.get(INSTANCES, '{"instances": []}'))["instances"]:
        if not room.used[name][each["gpuUUID"], each["placement"]["start"]]:
            yield f"a slice that no pod holds is left on {name}"


def left_on_pod(pod, cards, room, queues, disturbances):
    name, annotations, phase = name_of(pod), annotations_of(pod), pod["status"]["phase"]
    status = json.loads(annotations.get(RESIZE_STATUS, "{}"))
    # A resize whose answer is refused for good is dropped, with an event.
    is_unanswered = status.get("request") != annotations.get(RESIZE) and not disturbances.any_since(0, *parts_of(pod))
    if phase == "Running" and (is_unanswered or "pending" in status):
        yield f"the resize of {name} is not settled"
    if NOMINATION in annotations and not node_of(pod):
        yield (
            f"room is still held for {name}"
            if gang_of(pod)
            else f"pods were evicted in vain for {name}: it still waits"
        )
    if phase == "Pending" and node_of(pod):
        yield f"{name} is bound but not served"
    elif phase == "Pending" and not gang_of(pod) and not queues.hold_back([pod]):
        open_nodes = cards.now.keys() - queues.reserved_nodes
        if any(room.fits(pod, node_name) for node_name in open_nodes):
            yield f"{name} waits although it fits"
