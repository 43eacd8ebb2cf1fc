"""What a pod asks for and what it holds, read from its JSON."""

import json
from collections import Counter, defaultdict

ASSIGNMENT = "hami.io/vgpu-devices-allocated"
SLICES = "hami.io/vgpu-mig-allocations"
NOMINATION = "slicewise.io/nomination"
RESIZE, RESIZE_STATUS = "slicewise.io/resize", "slicewise.io/resize-status"
REPLIES = "lab.slicewise.io/env"


def name_of(item):
    """The soak's pods have different names, whatever their namespaces."""
    return item["metadata"]["name"]


def annotations_of(item):
    return item["metadata"].get("annotations", {})


def node_of(pod):
    return pod["spec"].get("nodeName")


def is_waiting(pod):
    return not node_of(pod) and pod["status"]["phase"] == "Pending" and "deletionTimestamp" not in pod["metadata"]


def gang_of(pod):
    return pod["metadata"].get("labels", {}).get("slicewise.io/gang")


def size_of(pod):
    return int(annotations_of(pod)["slicewise.io/gang-size"])


def is_live(pod):
    return pod["status"]["phase"] in ("Pending", "Running") and "deletionTimestamp" not in pod["metadata"]


def containers(pod):
    return [*pod["spec"].get("initContainers", []), *pod["spec"]["containers"]]


def asks(container):
    """Cards, MiB of each (None for all of it), and cores."""
    limits = {
        name.removeprefix("nvidia.com/"): _number(value) for name, value in container["resources"]["limits"].items()
    }
    return limits["gpu"], limits.get("gpumem"), limits.get("gpucores", 0)


def profile_of(pod):
    """The soak's pods with slices have one container, and one profile."""
    limits = pod["spec"]["containers"][0]["resources"]["limits"]
    return next((name[15:].replace(".me", "+me") for name in limits if name.startswith("nvidia.com/mig-")), None)


def places(card_id, profile, placement):
    taken = [*range(placement["start"], placement["start"] + placement["size"]), *["engines"] * ("+me" in profile)]
    return Counter((card_id, place) for place in taken)


def segments(assignment):
    """For each container, its cards with their MiB and cores."""
    return [
        [(f[0], int(f[2]), int(f[3])) for f in (card.split(",") for card in piece.split(":") if card)]
        for piece in assignment.split(";")[:-1]
    ]


def load(pod):
    """By card and measure. The soak's pods have at most one init container, and no sidecar."""
    if not node_of(pod) or pod["status"]["phase"] not in ("Pending", "Running"):
        return Counter()
    if profile_of(pod):
        own = json.loads(annotations_of(pod)[SLICES])
        return sum((places(each["gpuUUID"], each["profile"], each["placement"]) for each in own), Counter())
    phases = defaultdict(Counter)
    for container, cards in zip(containers(pod), segments(annotations_of(pod)[ASSIGNMENT]), strict=True):
        for card_id, mib, cores in cards:
            use = {(card_id, "count"): 1, (card_id, "devmem"): mib, (card_id, "devcore"): cores}
            phases[container in pod["spec"]["containers"]].update(use)
    return phases[True] | phases[False]


def _number(quantity):
    return int(quantity[:-1]) * 1000 if quantity.endswith("k") else int(quantity)
