"""The pods that come, are resized and go."""

import json
import random
from contextlib import suppress

from lab.client import HttpError
from lab.errors import LabError
from tests.builders import container, init, pod, slices
from tests.chaos.checker.claims import AS_LIMITS
from tests.chaos.checker.pods import RESIZE, asks, gang_of, is_waiting, name_of, profile_of
from tests.chaos.gang_controller import GangController
from tests.chaos.site import CARDS_PER_NODE, MAIN, NODES_PER_SLICED, SIDE
from tests.claims import GROUP, a_slice, asking, claim, devices, using

PROFILES = ["1g.6gb", "1g.6gb", "1g.6gb.me", "2g.12gb", "4g.24gb"]
SHARED = {"nvidia.com/vgpu-mode": "hami-core"}
SIDE_RATE = 0.1
RESIZE_RATE = 0.15
CLAIM_RATE = 0.25

# Pods for each card. About 1.7 fit.
EBB, FLOOD = 1.3, 2.1
FEWEST_SERVED = 1.0
MOST_WAITING = 20  # kube-scheduler tries each of them again and again, which tests nothing new.


class Workload:
    def __init__(self, site, checker, *, seed, urgent_rate):
        self.created = 0
        self.has_claims = True
        self._unmade_claims, self._made_claims = {}, set()
        self._kinds = random.Random(f"{seed}/kinds")
        self._site, self._checker, self._api = site, checker, site.api
        self._shapes, self._choices = (random.Random(f"{seed}/{use}") for use in ("shapes", "choices"))
        self._urgent_rate = urgent_rate
        self._deleted = set()
        self.gangs = GangController(self._api, checker, seed=seed, urgent_rate=urgent_rate)

    def next_pod(self):
        raw = self.gangs.next_member() or self._random_pod(f"p{self.created}")
        raw["metadata"].setdefault("namespace", SIDE if self._shapes.random() < SIDE_RATE else MAIN)
        self.created += 1
        may_claim = self.has_claims and "initContainers" not in raw["spec"]
        return self._with_a_claim(raw) if may_claim and self._kinds.random() < CLAIM_RATE else raw

    def whole_card_pods(self):
        for number in range(self._site.cards):
            name = f"whole-{self.created}"
            self.created += 1
            if number < CARDS_PER_NODE * len(self._site.sliced):
                yield slices("4g.24gb", name=name)
            else:
                yield pod(container(gpu=1), name=name, annotations=SHARED)

    def whole_card_pod(self, prefix, namespace):
        raw = pod(container(gpu=1), name=f"{prefix}-{self.created}", annotations=SHARED)
        raw["metadata"]["namespace"] = namespace
        self.created += 1
        return raw

    def try_to_create(self, raw):
        """Raises LabError."""
        namespace, name = raw["metadata"].get("namespace", MAIN), name_of(raw)
        if name in self._unmade_claims:
            self._post(f"{GROUP}/namespaces/{namespace}/resourceclaims", self._unmade_claims[name])
        self._post(f"/api/v1/namespaces/{namespace}/pods", raw)
        if self._unmade_claims.pop(name, None):
            self._made_claims.add((namespace, name))

    def delete_unused_claims(self):
        """The soak has no garbage collector, which would take the pods of its made-up controllers."""
        with suppress(LabError):
            for namespace, name in list(self._made_claims):
                if name in self._checker.gone:
                    self._made_claims.remove((namespace, name))
                    self._api.delete(f"{GROUP}/namespaces/{namespace}/resourceclaims/{name}")

    def _post(self, collection, raw):
        try:
            self._api.post(collection, raw)
        except HttpError as error:
            if error.status != 409:  # An earlier try has landed after all.
                raise

    def _with_a_claim(self, raw):
        """The same request, by a claim of the pod's name. The checker reads it as the limits that it had."""
        (main,), name = raw["spec"]["containers"], name_of(raw)
        limits = main["resources"]["limits"]
        if profile := profile_of(raw):
            (count,) = limits.values()
            wanted, limits = a_slice(profile) | {"count": int(count)}, {**limits, "nvidia.com/gpu": count}
        else:
            count, mib, cores = asks(main)
            wanted = asking(count=count, memory=f"{mib}Mi", cores=cores) if mib else asking(count=count)
            limits = limits if mib else {**limits, "nvidia.com/gpucores": "100"}
        self._unmade_claims[name] = claim(name, devices(wanted))
        metadata = {**raw["metadata"], "annotations": {**raw["metadata"]["annotations"], AS_LIMITS: json.dumps(limits)}}
        entries = [{"name": "gpu", "resourceClaimName": name}]
        return {
            **raw,
            "metadata": metadata,
            "spec": {**raw["spec"], "containers": [using("gpu")], "resourceClaims": entries},
        }

    def staying(self):
        return [
            each
            for each in self._checker.pods()
            if "deletionTimestamp" not in each["metadata"] and name_of(each) not in self._deleted
        ]

    def has_reached(self, tide):
        return len(self.staying()) >= tide * self._site.cards

    def is_crowded(self, tide):
        return self.has_reached(tide) or sum(map(is_waiting, self.staying())) >= MOST_WAITING

    def end_one(self):
        """Mostly one that has run."""
        staying, choices = self.staying(), self._choices
        served = [each for each in staying if each["status"]["phase"] != "Pending"]
        if len(served) > FEWEST_SERVED * self._site.cards:
            self._end(choices.choice(served if choices.random() < 0.93 else staying))
        elif staying and choices.random() < 0.03:  # All that wait may want the same few cards.
            self._end(choices.choice(staying))

    def maybe_resize_one(self):
        choices = self._choices
        if choices.random() >= RESIZE_RATE:
            return
        if running := [each for each in self.staying() if each["status"]["phase"] == "Running"]:
            wish = f"gpumem={choices.randrange(1000, 20000)},gpucores={choices.choice([0, 10, 30, 60])}"
            with suppress(LabError):
                self._api.patch(_path(choices.choice(running)), {"metadata": {"annotations": {RESIZE: wish}}})

    def end_all(self, only_in=None):
        self.gangs.forget_all(only_in)
        for namespace in [only_in] if only_in else (MAIN, SIDE):
            self._api.delete(f"/api/v1/namespaces/{namespace}/pods?gracePeriodSeconds=0")

    def _end(self, chosen):
        with suppress(LabError):
            if gang_of(chosen) and self.gangs.maybe_end(chosen):
                return
            if self._choices.random() < 0.3 and chosen["status"]["phase"] == "Running":
                self._api.patch(f"{_path(chosen)}/status", {"status": {"phase": "Succeeded"}})
            self._api.delete(f"{_path(chosen)}?gracePeriodSeconds={self._choices.choice([0, 0, 30])}")
            self._deleted.add(name_of(chosen))

    def _random_pod(self, name):
        shapes = self._shapes
        urgency = {"priorityClassName": "urgent"} if shapes.random() < self._urgent_rate else {}
        if shapes.random() < 1 / NODES_PER_SLICED:
            return slices(*[shapes.choice(PROFILES)] * shapes.choice([1, 1, 1, 2]), name=name, **urgency)

        def asks():
            if shapes.random() < 0.08:
                return {"gpu": 1}
            size = {"mem": shapes.randrange(2000, 16000), "cores": shapes.choice([0, 10, 30, 60])}
            return {"gpu": shapes.choice([1, 1, 1, 1, 2]), **size}

        wish = {"weight": 1, "preference": {"matchExpressions": [{"key": "gpu", "operator": "Exists"}]}}
        soft = {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [wish]}}}
        options = {
            "inits": [init(**asks())] if shapes.random() < 0.2 else [],
            "annotations": {
                "hami.io/node-scheduler-policy": shapes.choice(["binpack", "spread", "least-waste"]),
                **SHARED,
            },
            **(soft if shapes.random() < 0.15 else {}),
        }
        return pod(container(**asks()), name=name, **options, **urgency)


def _path(raw):
    return f"/api/v1/namespaces/{raw['metadata']['namespace']}/pods/{name_of(raw)}"
