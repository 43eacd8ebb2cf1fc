"""Judges a cluster from its API objects and the plugins' replies alone. It shares no code with the product."""

import json
import threading
import time
from collections import Counter, defaultdict

import urllib3

from lab.errors import LabError

ASSIGNMENT = "hami.io/vgpu-devices-allocated"
SLICES = "hami.io/vgpu-mig-allocations"
NOMINATION = "slicewise.io/nomination"
RESIZE, RESIZE_STATUS = "slicewise.io/resize", "slicewise.io/resize-status"
REPLIES = "lab.slicewise.io/env"


def number(quantity):
    return int(quantity[:-1]) * 1000 if quantity.endswith("k") else int(quantity)


def asks(container):
    """Cards, MiB of each (None for all of it), and cores."""
    limits = {
        name.removeprefix("nvidia.com/"): number(value) for name, value in container["resources"]["limits"].items()
    }
    return limits["gpu"], limits.get("gpumem"), limits.get("gpucores", 0)


def profile_of(pod):
    """The soak's pods with slices have one container, and one profile."""
    limits = pod["spec"]["containers"][0]["resources"]["limits"]
    return next((name[15:].replace(".me", "+me") for name in limits if name.startswith("nvidia.com/mig-")), None)


def places(card_id, profile, placement):
    taken = [*range(placement["start"], placement["start"] + placement["size"]), *["engines"] * ("+me" in profile)]
    return Counter((card_id, place) for place in taken)


def placements(card, profile):
    return next((each["placements"] for each in card.get("migProfiles", ()) if each["name"] == profile), [])


def containers(pod):
    return [*pod["spec"].get("initContainers", []), *pod["spec"]["containers"]]


def segments(pod, assignment=None):
    pieces = (assignment or pod["metadata"]["annotations"][ASSIGNMENT]).split(";")[:-1]
    return [
        [(f[0], int(f[2]), int(f[3])) for f in (card.split(",") for card in piece.split(":") if card)]
        for piece in pieces
    ]


def load(pod):
    """The soak's pods have at most one init container, and no sidecar."""
    if profile_of(pod):
        own = json.loads(pod["metadata"]["annotations"][SLICES])
        return sum((places(each["gpuUUID"], each["profile"], each["placement"]) for each in own), Counter())
    phases = defaultdict(Counter)
    for container, cards in zip(containers(pod), segments(pod), strict=True):
        for card_id, mib, cores in cards:
            use = {(card_id, "count"): 1, (card_id, "devmem"): mib, (card_id, "devcore"): cores}
            phases[container in pod["spec"]["containers"]].update(use)
    return phases[True] | phases[False]


class Checker:
    """Sees every change to every pod, in the order in which the API server made them."""

    def __init__(self, plane):
        self.violations = set()
        self.ran = set()
        self.failures = {}
        self.evicted, self.resized = set(), set()
        self._victims = {}
        self._plane = plane
        self._pods = {}
        self._first_assignments = {}
        self.places_by_uuid = {}
        self._mutex = threading.Lock()
        self._cards = {
            node["metadata"]["name"]: {
                c["id"]: c for c in json.loads(node["metadata"]["annotations"]["hami.io/node-nvidia-register"])
            }
            for node in plane.client.get("/api/v1/nodes")["items"]
        }
        self._stopping = False
        self._thread = threading.Thread(target=self._follow)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping = True
        self._thread.join()

    def pods(self):
        with self._mutex:
            return list(self._pods.values())

    def unsettled(self):
        """What must not last once the cluster is left alone."""
        nodes = self._plane.client.get("/api/v1/nodes")["items"]
        found = {
            f"lock left on {n['metadata']['name']}"
            for n in nodes
            if "hami.io/mutex.lock" in n["metadata"]["annotations"]
        }
        with self._mutex:
            used = {name: self._used(name) for name in self._cards}
            for node in nodes:
                listed = node["metadata"]["annotations"].get("slicewise.io/node-nvidia-slices", '{"instances": []}')
                for each in json.loads(listed)["instances"]:
                    if not used[node["metadata"]["name"]][each["gpuUUID"], each["placement"]["start"]]:
                        found.add(f"a slice that no pod holds is left on {node['metadata']['name']}")
            for pod in self._pods.values():
                annotations = pod["metadata"].get("annotations", {})
                status = json.loads(annotations.get(RESIZE_STATUS, "{}"))
                if pod["status"]["phase"] == "Running" and (
                    status.get("request") != annotations.get(RESIZE) or "pending" in status
                ):
                    found.add(f"the resize of {pod['metadata']['name']} is not settled")
                if NOMINATION in annotations and "nodeName" not in pod["spec"]:
                    found.add(f"pods were evicted in vain for {pod['metadata']['name']}")
                if pod["status"]["phase"] == "Pending" and "nodeName" in pod["spec"]:
                    found.add(f"{pod['metadata']['name']} is bound but not served")
                elif pod["status"]["phase"] == "Pending" and any(self._fits(pod, name, used[name]) for name in used):
                    found.add(f"{pod['metadata']['name']} waits although it fits")
        return found

    def _fits(self, pod, node_name, used):
        def has_room(card, mib, cores):
            free = {measure: card[measure] - used[card["id"], measure] for measure in ("count", "devmem", "devcore")}
            idle_enough = cores < 100 or free["count"] == card["count"]
            return (
                idle_enough
                and free["count"] > 0
                and free["devmem"] >= (mib or card["devmem"])
                and free["devcore"] >= max(cores, 1)
            )

        cards = self._cards[node_name].values()
        if profile := profile_of(pod):
            taken, room = Counter(used), 0
            for wanted in (places(card["id"], profile, each) for card in cards for each in placements(card, profile)):
                if not wanted & taken:
                    taken, room = taken + wanted, room + 1
            return room >= asks(containers(pod)[0])[0]
        cards = [card for card in cards if card["mode"] != "mig"]
        return all(
            sum(has_room(card, mib, cores) for card in cards) >= count
            for count, mib, cores in map(asks, containers(pod))
        )

    def _used(self, node_name):
        here = (pod for pod in self._pods.values() if pod["spec"].get("nodeName") == node_name)
        return sum((load(pod) for pod in here if pod["status"]["phase"] in ("Pending", "Running")), Counter())

    def _judge(self, pod):
        name, node_name = pod["metadata"]["name"], pod["spec"].get("nodeName")
        self._judge_preemption(pod)
        if node_name is None:
            return
        cards, annotations = self._cards[node_name], pod["metadata"]["annotations"]
        first = self._first_assignments.setdefault(name, annotations[ASSIGNMENT])
        if RESIZE_STATUS in annotations:
            self._judge_resize(pod, first)
        elif first != annotations[ASSIGNMENT]:
            self.violations.add(f"the assignment of {name} changed")
        if profile_of(pod):
            self._judge_slices(pod, cards)
        for container, given in () if profile_of(pod) else zip(containers(pod), segments(pod, first), strict=True):
            count, mib, cores = asks(container)
            right = {(card_id, mib or card["devmem"], cores) for card_id, card in cards.items()}
            if len(right & set(given)) != count or len(given) != count:
                self.violations.add(f"wrong card assigned to {name}")
            if REPLIES in annotations:
                env = json.loads(annotations[REPLIES])[container["name"]]
                ids = enumerate(env["NVIDIA_VISIBLE_DEVICES"].split(","))
                got = [
                    (each, int(env[f"CUDA_DEVICE_MEMORY_LIMIT_{i}"][:-1]), int(env["CUDA_DEVICE_SM_LIMIT"]))
                    for i, each in ids
                ]
                self.ran.add(name)
                if got != given:
                    self.violations.add(f"wrong card handed to {name}")
        for (card_id, measure), amount in self._used(node_name).items():
            if card_id in cards and amount > cards[card_id].get(measure, 1):
                self.violations.add(f"over-commit of {measure} on {node_name}")
        if pod["status"].get("reason") == "UnexpectedAdmissionError":
            self.failures[name] = pod["status"]["message"]

    def _judge_preemption(self, pod):
        name, nomination = pod["metadata"]["name"], pod["metadata"].get("annotations", {}).get(NOMINATION)
        if nomination:
            victims = {each["name"] for each in json.loads(nomination)["victims"]}
            # A second set is in order only if the first one's record never became known, and so evicted nobody.
            if (self._victims.get(name, victims) - victims) & self.evicted:
                self.violations.add(f"pods were evicted twice for {name}")
            self._victims[name] = victims
        if any(each.get("reason") == "EvictionByEvictionAPI" for each in pod["status"].get("conditions", ())):
            self.evicted.add(name)
            if pod["spec"]["priority"] or not any(name in victims for victims in self._victims.values()):
                self.violations.add(f"{name} was evicted for no pod of higher priority")

    def _judge_resize(self, pod, first):
        status, name = json.loads(pod["metadata"]["annotations"][RESIZE_STATUS]), pod["metadata"]["name"]
        now, before = segments(pod), segments(pod, first)
        if now[:-1] != before[:-1] or [each[0] for each in now[-1]] != [each[0] for each in before[-1]]:
            self.violations.add(f"a resize moved {name}")
        if (target := status.get("pending")) and any(
            m < target["memory_mib"] or c < target["cores"] for _, m, c in now[-1]
        ):
            self.violations.add(f"the growth of {name} was not booked first")
        if status["state"] == "done":
            self.resized.add(name)
            if {f"gpumem={mib},gpucores={cores}" for _, mib, cores in now[-1]} != {status["request"]}:
                self.violations.add(f"{name} has another size than it asked for")

    def _judge_slices(self, pod, cards):
        name, annotations, profile = pod["metadata"]["name"], pod["metadata"]["annotations"], profile_of(pod)
        own = json.loads(annotations[SLICES])
        legal = [
            e for e in own if e["profile"] == profile and e["placement"] in placements(cards[e["gpuUUID"]], profile)
        ]
        if not len(legal) == len(own) == asks(containers(pod)[0])[0]:
            self.violations.add(f"wrong slice assigned to {name}")
        if REPLIES in annotations:
            self.ran.add(name)
            given = json.loads(annotations[REPLIES])["main"]["NVIDIA_VISIBLE_DEVICES"].split(",")
            for each, uuid in zip(own, given, strict=True):
                place = each["gpuUUID"], profile, each["placement"]["start"]
                if self.places_by_uuid.setdefault(uuid, place) != place or each.get("migUUID", uuid) != uuid:
                    self.violations.add(f"wrong slice handed to {name}")

    def _follow(self):
        version = None
        while not self._stopping:
            try:
                version = self._watch(version or self._list())
            except (LabError, urllib3.exceptions.HTTPError):
                time.sleep(0.1)  # The API server is down.
                version = None
            except Exception as error:
                self.violations.add(f"the checker broke: {error!r}")
                raise

    def _list(self):
        listing = self._plane.client.get("/api/v1/pods")
        with self._mutex:
            self._pods = {pod["metadata"]["uid"]: pod for pod in listing["items"]}
            for pod in sorted(listing["items"], key=lambda each: -each["spec"]["priority"]):
                self._judge(pod)
        return listing["metadata"]["resourceVersion"]

    def _watch(self, version):
        for event in self._plane.client.stream(f"/api/v1/pods?watch=true&timeoutSeconds=2&resourceVersion={version}"):
            if event["type"] == "ERROR":
                return None
            pod = event["object"]
            with self._mutex:
                if event["type"] == "DELETED":
                    self._pods.pop(pod["metadata"]["uid"], None)
                else:
                    self._pods[pod["metadata"]["uid"]] = pod
                    self._judge(pod)
            version = pod["metadata"]["resourceVersion"]
        return version
