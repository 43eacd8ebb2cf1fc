"""A pod's way through the real webhook, extender and ledger, with every vendor on. The test is the watch."""

import copy
import json
from dataclasses import replace

import jsonpatch

from kube.events import EventWriter
from placement.ledger.feed import Feed
from placement.ledger.ledger import Ledger
from placement.steps import run_to_end
from scheduler.binder.binding import describe_plan
from scheduler.extender.extender import Extender
from scheduler.features.gangs.feature import Warden
from scheduler.features.preemption.feature import LowerPriority, Preemption
from scheduler.journal import Journal
from scheduler.line.features import Parts
from scheduler.line.turns import Turns
from scheduler.line.waiting import News, WaitingLine
from scheduler.settings import SchedulerSettings
from tests.builders import as_node, as_pod, container, node, pod, unique
from tests.unit.vendors.made_up import MADE_UP
from vendors.catalog import every_family
from vendors.common.description import FromCapacity
from vendors.common.vendor import joined
from webhook.admission import WebhookSettings, admit

FAMILIES = joined([*every_family().values(), *(vendor.family() for vendor in MADE_UP)], {})

_MODELS = {"MLU": "MLU370-X8"}  # For a family that shares only some models.


def node_of(family, devices=4, *, name="n1", annotations=None, labels=None):
    """As the vendor's plugin and the kubelet would leave it."""
    description, annotations = family.description, annotations or {}
    if family.is_third_party:
        sample = family.sample_node(name, devices)
        capacity, annotations = sample.capacity, {**sample.annotations, **annotations}
        labels = labels or dict(sample.labels)
    elif isinstance(description.devices, FromCapacity):
        capacity = {description.count: devices * description.devices.slots}
    else:
        model = _MODELS.get(description.word, description.word)
        entry = {"count": 4, "devmem": 16384, "devcore": 100, "type": model, "health": True}
        register = [{"id": f"{name}-dev{index}", "index": index, **entry} for index in range(devices)]
        capacity, annotations = {description.count: 4 * devices}, {description.devices.annotation: json.dumps(register)}
    allocatable = {resource: str(amount) for resource, amount in capacity.items()}
    return node(name=name, annotations=annotations, allocatable=allocatable, labels=labels)


def asking(*limits, inits=(), **fields):
    """A container for each mapping of limits."""

    def containers(prefix, all_limits):
        texts = ({resource: str(value) for resource, value in each.items()} for each in all_limits)
        return [container(f"{prefix}{number}", limits=each) for number, each in enumerate(texts)]

    return pod(*containers("c", limits), inits=containers("i", inits), **{"name": unique("pod"), **fields})


class Site:
    def __init__(self, *nodes, families=FAMILIES):
        self.settings, self.webhook = SchedulerSettings(families, preemption=True), WebhookSettings(families)
        self.nodes, self.names = nodes, [raw["metadata"]["name"] for raw in nodes]
        self.bound, self.locks, self.now_s = [], [], 0.0
        self.restart()

    def restart(self):
        """A new scheduler has only what the API server holds."""
        self.settings = replace(self.settings)
        self.line, events = WaitingLine(), EventWriter(None, component="")
        self.ledger, journal = Ledger(clock=self.clock, on_room=self.line.room_on), Journal(events)
        self.feed = Feed(self.settings, self.ledger, lists_occupants=True)
        self.warden = Warden(Parts(self.settings, self.ledger, events, self.clock, self.line, journal.registry))
        self.line.escorts = [self.warden]
        self.feed.subscribe(self.warden)
        self.warden._take_over()
        self.extender = Extender(self.settings, self.ledger, self.line, journal)
        for raw in self.nodes:
            self.feed.put_node(as_node(raw))
        for raw in self.bound:
            self.feed.put_pod(as_pod(raw, phase="Running"))

    def clock(self):
        return self.now_s

    @property
    def devices(self):
        return self.ledger.nodes[self.names[0]].inventory.devices

    def admitted(self, raw):
        return jsonpatch.apply_patch(raw, admit(as_pod(copy.deepcopy(raw)), self.webhook).operations)

    def filter(self, raw):
        """For an admitted pod: its node, or None."""
        self.feed.put_pod(as_pod(raw))
        self.answer = self.extender.place(as_pod(raw), self.names)
        return (self.answer.node_names or [None])[0]

    def bind(self, raw):
        """The plan, or None if there is no room. The pod is then the last of `bound`."""
        raw = self.admitted(raw)
        node_name = self.filter(raw)
        if node_name is None:
            self.feed.drop_pod(as_pod(raw).metadata.uid)
            self.line.discard(as_pod(raw).metadata.uid)
            return None
        plan = self.ledger.start_binding(as_pod(raw), self.settings.fitter_for(as_pod(raw)), node_name)
        self.written, self.locks = describe_plan(plan, self.ledger.nodes[node_name], under_quota=False)
        raw["metadata"]["annotations"] |= self.written
        raw["spec"]["nodeName"] = node_name
        self.bound.append(raw)
        self.feed.put_pod(as_pod(raw, phase="Running"))
        return plan

    def indexes(self, raw):
        """Of each container's devices, or why the pod does not fit."""
        plan = self.bind(raw)
        if plan is None:
            return self.answer.failed_nodes[self.names[0]].removesuffix(f" ({self.names[0]})")
        inventory = self.ledger.nodes[plan.node].inventory
        return [sorted(inventory.device(grant.device_id).index for grant in grants) for grants in plan.assignment]

    def refusal(self, raw):
        return self.ledger.place(self.settings.fitter_for(as_pod(self.admitted(raw))), self.names[0])

    def end(self, raw):
        self.bound.remove(raw)
        self.feed.drop_pod(as_pod(raw).metadata.uid)

    def tend_gangs(self):
        self.now_s += 1
        turns = Turns(self.line, self.ledger, self.settings.timings, scheduler_name="hami-scheduler")
        for _ in range(2):
            for keeper in self.warden._keepers.values():
                run_to_end(keeper.tend(is_scheduler_busy=False))
            run_to_end(turns.hand_out(News(set(self.names))))

    def victims(self, raw):
        """The pods that preemption would evict for it."""
        urgent = as_pod(self.admitted(raw))
        job = self.line.job_of(urgent, self.settings.fitter_for(urgent), self.names)
        draft = run_to_end(Preemption(LowerPriority(self.clock, 60)).propose(job, self.ledger.draft(), spared=()))
        return [raw for raw in self.bound if draft and as_pod(raw).metadata.uid in draft.removed]
