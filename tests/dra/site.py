"""A test's claims and pods, on nodes that it knows by a word."""

import json
from contextlib import suppress

from lab._claims import DEVICE_NODES, cdi_folder
from lab.client import HttpError
from lab.kubelet import ENV_ANNOTATION
from tests.claims import DRIVER, GROUP, booked_by_card, claim, claim_pod, devices, grants_of, template
from tests.cluster import BY_HAND, eventually

FINALIZER = "resource.kubernetes.io/delete-protection"


class Site:
    def __init__(self, rig, nodes=None):
        self.rig, self.space, self.api, self.plane = rig, rig.space, rig.space.api, rig.plane
        self.nodes = dict(nodes or {})
        self.plugins = {}
        self.claims = f"{GROUP}/namespaces/{self.space.name}/resourceclaims"
        self.templates = f"{GROUP}/namespaces/{self.space.name}/resourceclaimtemplates"
        self._others = []

    def clear(self):
        """The next test finds every card free."""
        self.api.delete(f"{self.space.pods}?gracePeriodSeconds=0")
        self.api.delete(self.claims)
        eventually(lambda: not self.api.get(self.claims)["items"] and not self.api.get(self.space.pods)["items"])
        for path in self._others:
            with suppress(HttpError):
                self.api.delete(path)

    # Nodes

    def start_node(self, word, layout, **timings):
        """Its agent is a process of its own."""
        (self.nodes[word],) = self.rig.start_nodes("")
        self.start_plugin(word, layout, **timings)
        self.rig.wait_for_cards(self.nodes[word])
        eventually(lambda: self.published(word))

    def start_plugin(self, word, layout, *, dra=True, **timings):
        name, folder = self.nodes[word], self.folder_of(word)
        flags = f"--emulate={layout}", f"--state-dir={folder / 'state'}", f"--dra={json.dumps(dra)}"
        cdi = f"--cdi-dir={cdi_folder(folder)}"
        timings |= {"poll_s": 0.3, "last_pod_s": 0}
        self.plugins[word] = self.rig.start_plugin(name, *flags, cdi, timings=timings)

    def folder_of(self, word):
        return self.plane.folder / self.nodes[word]

    def slices(self, word):
        return self.api.get(
            f"{GROUP}/resourceslices?fieldSelector=spec.nodeName={self.nodes[word]},spec.driver={DRIVER}"
        )["items"]

    def published(self, word):
        return {device["name"]: device for each in self.slices(word) for device in each["spec"]["devices"]}

    def cards(self, word):
        return [card["id"] for card in self.space.cards(self.nodes[word])]

    def create(self, collection, body):
        """Of the whole cluster, until the test ends."""
        path = f"{collection}/{self.api.post(collection, body)['metadata']['name']}"
        self._others.append(path)
        return path

    # Claims and pods

    def template(self, name, *wanted, **more):
        return self.api.post(self.templates, template(name, devices(*wanted, **more)))

    def claim(self, name, *wanted, **more):
        return self.api.post(self.claims, claim(name, devices(*wanted, **more)))

    def submit(self, raw, on=None):
        selector = {"nodeSelector": {"kubernetes.io/hostname": self.nodes[on]}} if on else {}
        return self.space.create({**raw, "spec": {**raw["spec"], **selector}})

    def ask(self, name, *wanted, on=None, pod=None, **more):
        """A pod of that name, with a template of its own."""
        self.template(name, *wanted, **more)
        return self.submit(claim_pod(name=name, templates=[name], **(pod or {})), on)

    def run(self, name, *wanted, **more):
        """Returns its grants."""
        self.ask(name, *wanted, **more)
        return self.granted(name)

    def granted(self, pod_name):
        self.space.running(pod_name)
        return grants_of(self.claim_of(pod_name))

    def claim_of(self, pod_name):
        def probe():
            return self.space.get(pod_name)["status"]["resourceClaimStatuses"][0]["resourceClaimName"]

        return self.read(eventually(probe))

    def read(self, claim_name):
        return self.api.get(f"{self.claims}/{claim_name}")

    def seen_by(self, pod_name, container="main"):
        """Its variables, and the ids of the cards that it has device nodes for."""
        env = json.loads(self.space.running(pod_name)["metadata"]["annotations"][ENV_ANNOTATION]).get(container, {})
        return env, [path.rpartition("/")[2] for path in env.get(DEVICE_NODES, "").split()]

    def booked(self):
        return booked_by_card(self.api.get(self.space.pods)["items"], self.api.get(self.claims)["items"])

    def in_ledger_mib(self, word):
        return self.rig.used_mib(self.nodes[word])

    def pod_names(self):
        return sorted(raw["metadata"]["name"] for raw in self.api.get(self.space.pods)["items"])

    def refusal_of(self, raw):
        collections = {"Pod": self.space.pods, "ResourceClaim": self.claims, "ResourceClaimTemplate": self.templates}
        return self.space.refusal(lambda: self.api.post(f"{collections[raw['kind']]}?dryRun=All", raw))

    # In kube-scheduler's place

    def waiting_by_hand(self, name, *wanted, **more):
        """A claim as it is just before kube-scheduler writes its allocation, and its pod."""
        self.claim(name, *wanted, **more)
        raw_pod = self.space.create(claim_pod(name=name, shared=[name], schedulerName=BY_HAND))
        return self.api.patch(f"{self.claims}/{name}", {"metadata": {"finalizers": [FINALIZER]}}), raw_pod

    def drafted(self, raw_claim, on, raw_pod=None, *, config=()):
        node_name = self.nodes[on]
        result = {"request": "gpu", "driver": DRIVER, "pool": node_name, "device": min(self.published(on))}
        on_its_node = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node_name]}]}]
        allocation = {"devices": {"results": [result], "config": list(config)}}
        allocation["nodeSelector"] = {"nodeSelectorTerms": on_its_node}
        users = [{"resource": "pods", **{key: raw_pod["metadata"][key] for key in ("name", "uid")}}] if raw_pod else []
        return {**raw_claim, "status": {"allocation": allocation, "reservedFor": users}}

    def write(self, drafted, *, query=""):
        metadata = {"resourceVersion": drafted["metadata"]["resourceVersion"]}
        path = f"{self.claims}/{drafted['metadata']['name']}/status{query}"
        return self.api.patch(path, {"metadata": metadata, "status": drafted["status"]})
