"""Shows the judges a pod with a DRA claim as the pod that would ask for the same in its limits."""

import json
import time
from collections import Counter

from lab.client import HttpError
from tests.chaos.checker.pods import ASSIGNMENT, REPLIES, SLICES, annotations_of, name_of, node_of, places
from tests.claims import GROUP, grants_of, results_of

AS_LIMITS = "chaos/as-limits"
LAG_S = 5


class Claims:
    """Each has the name of its one pod."""

    def __init__(self, client):
        self.served = set()
        self._client = client
        self._now = {}
        self._ended = {}
        self._of_bound_pods = {}

    def allocated(self):
        return list(self._now)

    def see_all(self, claims):
        for name in self._now.keys() - {name_of(claim) for claim in claims}:
            self.see("DELETED", {"metadata": {"name": name}})
        for claim in claims:
            self.see("MODIFIED", claim)

    def see(self, change, claim):
        name = name_of(claim)
        if change != "DELETED" and results_of(claim):
            self._now[name] = results_of(claim)[0]["pool"], grants_of(claim)
        elif name in self._now:
            self._ended[name] = self._now.pop(name)

    def load_on(self, node_name, *, but_for):
        load = Counter()
        for name, (node, grants) in self._now.items():
            for grant in grants if node == node_name and not but_for(name) else ():
                card_id = grant["uuid"]
                share = {
                    (card_id, "count"): 1,
                    (card_id, "devmem"): grant["memoryMiB"],
                    (card_id, "devcore"): grant["cores"],
                }
                load.update(places(card_id, grant["profile"], grant["placement"]) if "profile" in grant else share)
        return load

    def as_plain_pod(self, pod):
        """None for one that has ended so soon that its allocation was never seen."""
        annotations = dict(annotations_of(pod))
        if AS_LIMITS not in annotations:
            return pod
        main = {**pod["spec"]["containers"][0], "resources": {"limits": json.loads(annotations[AS_LIMITS])}}
        if node_of(pod):
            grants = self._grants_of(pod)
            if grants is None:
                return None
            self.served.add(name_of(pod))
            annotations |= _as_annotations(grants, annotations.get(REPLIES))
        metadata, spec = {**pod["metadata"], "annotations": annotations}, {**pod["spec"], "containers": [main]}
        return {**pod, "metadata": metadata, "spec": spec}

    def _grants_of(self, pod):
        """An allocation cannot change while its pod is bound."""
        name = name_of(pod)
        if name not in self._of_bound_pods:
            self._of_bound_pods[name] = self._read(pod) or self._last_seen(name, node_of(pod))
        return self._of_bound_pods[name]

    def _read(self, pod):
        try:
            return grants_of(
                self._client.get(f"{GROUP}/namespaces/{pod['metadata']['namespace']}/resourceclaims/{name_of(pod)}")
            )
        except HttpError as error:
            if error.status != 404:
                raise
            return []

    def _last_seen(self, name, node_name):
        deadline_s = time.monotonic() + LAG_S
        while time.monotonic() < deadline_s:
            node, grants = self._ended.get(name, ("", None))
            if node == node_name and name not in self._now:
                return grants
            time.sleep(0.05)
        return None


def _as_annotations(grants, replies):
    annotations = {
        ASSIGNMENT: "".join(f"{each['uuid']},NVIDIA,{each['memoryMiB']},{each['cores']}:" for each in grants) + ";"
    }
    if "profile" in grants[0]:
        own = [{"gpuUUID": each["uuid"], "profile": each["profile"], "placement": each["placement"]} for each in grants]
        annotations[SLICES] = json.dumps(own)
    if replies:
        env = json.loads(replies)["main"]
        cards = ",".join(path.rpartition("/")[2] for path in env["LAB_DEVICE_NODES"].split())
        annotations[REPLIES] = json.dumps({"main": {**env, "NVIDIA_VISIBLE_DEVICES": cards}})
    return annotations
