"""What every vendor promises. A new line in the catalog is tested here with no more work."""

import json
import random
from collections import Counter

import jsonpatch
import pytest

from placement.ledger.ledger import Ledger
from placement.state.inventory import read_inventory
from placement.state.quota import read_quota
from protocol.booking import read_booking
from protocol.errors import InputError
from protocol.family import system_annotations
from protocol.objects import Metadata
from protocol.quota import QuotaSpec, ResourceQuota
from protocol.refusals import Reason
from scheduler.binder.binding import describe_plan
from scheduler.settings import SchedulerSettings
from tests.builders import as_node, as_pod, container, node, pod, unique
from tests.unit.vendors.made_up import MADE_UP
from vendors.catalog import VENDORS
from vendors.common.description import FromCapacity
from vendors.common.vendor import joined
from webhook.admission import WebhookSettings, admit

FAMILIES = joined([vendor.family() for vendor in (*VENDORS, *MADE_UP)], {})
SETTINGS = SchedulerSettings(FAMILIES)

DEVICES, SLOTS, MEMORY_MIB = 3, 4, 16384
MODELS = {"MLU": "MLU370-X8"}
"""For a family that shares only some models. Any other is named by its family's word."""


def every_family(that=lambda description: True):
    words = [word for word, family in FAMILIES.items() if that(family.description)]
    return pytest.mark.parametrize("site", words, indirect=True)


def node_of(description):
    """As the vendor's plugin and the kubelet would leave it."""
    if isinstance(description.devices, FromCapacity):
        return node(allocatable={description.count: str(DEVICES * description.devices.slots)})
    model = MODELS.get(description.word, description.word)
    entry = {"count": SLOTS, "devmem": MEMORY_MIB, "devcore": 100, "type": model, "health": True}
    register = [{"id": f"device-{index}", "index": index, **entry} for index in range(DEVICES)]
    return node(
        annotations={description.devices.annotation: json.dumps(register)},
        allocatable={description.count: str(DEVICES * SLOTS)},
    )


class Site:
    """One node of one vendor, and a pod's way from the webhook to the ledger, with all vendors on."""

    def __init__(self, description):
        self.description = description
        self.inventory = read_inventory(as_node(node_of(description)), FAMILIES)
        self.bound = []
        self.restart()

    def restart(self):
        """A new scheduler has only what the API server holds."""
        self.ledger = Ledger(clock=lambda: 0.0)
        self.ledger.set_inventory("n1", self.inventory)
        for raw in self.bound:
            self._charge(raw)

    def asking(self, *, count=1, memory_mib=0, cores=None, annotations=None):
        """An admitted pod, without what the vendor has no resource for."""
        description = self.description
        limits = {description.count: str(count)}
        if description.memory and memory_mib:
            limits[description.memory.resource] = str(memory_mib // description.memory.unit_mib)
        if description.cores and cores is not None:
            limits[description.cores.resource] = str(cores)
        raw = pod(container(limits=limits), name=unique("pod"), annotations=annotations)
        return jsonpatch.apply_patch(raw, admit(as_pod(raw), WebhookSettings(FAMILIES)).operations)

    def bind(self, raw):
        """The grants, or None if there is no room."""
        plan = self.ledger.reserve(as_pod(raw), SETTINGS.fitter_for(as_pod(raw)), ["n1"])
        if plan is None:
            return None
        annotations, _ = describe_plan(plan, self.ledger.nodes["n1"], under_quota=False)
        raw["metadata"]["annotations"] |= annotations
        raw["spec"]["nodeName"] = "n1"
        self.bound.append(raw)
        self._charge(raw)
        [grants] = plan.assignment
        return grants

    def fill(self, seed):
        """Everything that was granted to a run of random pods."""
        chance, granted = random.Random(seed), []
        for _ in range(40):
            count, memory_mib = chance.choice([1, 1, 2]), chance.choice([0, 1024, 4096, 4096, 9216])
            raw = self.asking(count=count, memory_mib=memory_mib, cores=chance.choice([None, 0, 30, 60]))
            grants = self.bind(raw) or ()
            assert len({grant.device_id for grant in grants}) in (0, count)
            granted += grants
        return granted

    def refusal(self, raw):
        return self.ledger.place(SETTINGS.fitter_for(as_pod(raw)), "n1")

    def booked(self):
        return {device.id: self.ledger.nodes["n1"].booked(device.id) for device in self.inventory.devices}

    def limit(self, resource, hard):
        quota = ResourceQuota(Metadata("budget", "default"), QuotaSpec({f"limits.{resource}": str(hard)}))
        self.ledger.quotas.set_quota(read_quota(quota, FAMILIES))

    def _charge(self, raw):
        record = as_pod(raw, phase="Running")
        self.ledger.charge(record.metadata.uid, read_booking(record, FAMILIES))


@pytest.fixture
def site(request):
    return Site(FAMILIES[request.param].description)


@every_family()
def test_a_pod_is_sent_to_our_scheduler_and_admitting_it_again_changes_nothing(site):
    raw = site.asking(memory_mib=4096, cores=30)
    assert raw["spec"]["schedulerName"] == "hami-scheduler"
    assert admit(as_pod(raw), WebhookSettings(FAMILIES)).operations == []


@every_family()
@pytest.mark.parametrize("count", ["1.5", "-1", "many"])
def test_a_count_that_is_no_count_is_refused_by_name(site, count):
    with pytest.raises(InputError, match=site.description.count):
        site.asking(count=count)


@every_family()
@pytest.mark.parametrize("seed", range(3))
def test_no_device_is_over_committed(site, seed):
    granted = site.fill(seed)
    assert 0 < len(site.bound) < 40
    for device in site.inventory.devices:
        costs = [grant.cost for grant in granted if grant.device_id == device.id]
        capacity = device.kind.capacity
        assert len(costs) <= capacity.slots
        assert sum(cost.memory_mib for cost in costs) <= capacity.memory_mib
        assert sum(cost.compute_milli for cost in costs) <= capacity.compute_milli


@every_family()
def test_a_restart_finds_the_same_bookings_in_the_annotations(site):
    granted = site.fill(seed=0)
    before = site.booked()
    site.restart()
    assert site.booked() == before

    memory_mib = Counter()
    for grant in granted:
        memory_mib[grant.device_id] += grant.cost.memory_mib
    assert {device_id: load.memory_mib for device_id, load in before.items()} == dict(memory_mib)
    assert sum(load.slots for load in before.values()) == len(granted)


@every_family()
def test_a_user_cannot_write_what_a_bind_writes(site):
    site.bind(site.asking(memory_mib=4096))
    [raw] = site.bound
    assert raw["metadata"]["annotations"].keys() <= system_annotations(FAMILIES)
    assert site.asking(annotations=raw["metadata"]["annotations"])["metadata"]["annotations"] == {}


@every_family(that=lambda description: description.memory)
def test_memory_is_booked_and_written_in_mib_whatever_its_unit(site):
    [grant] = site.bind(site.asking(memory_mib=4096, cores=0))
    written = site.bound[0]["metadata"]["annotations"][site.description.names.allocated]
    assert written == f"{grant.device_id},{site.description.word},4096,0:;"

    refusal = site.refusal(site.asking(memory_mib=2 * MEMORY_MIB, cores=0))
    assert (refusal.reason, refusal.needed) == (Reason.CARD_MEMORY, 2 * MEMORY_MIB)


@every_family(that=lambda description: description.cores)
def test_cores_are_a_percentage_and_have_the_vendor_s_default(site):
    [stated] = site.bind(site.asking(memory_mib=1024, cores=30))
    [unstated] = site.bind(site.asking(memory_mib=1024))
    assert (stated.cost.cores, unstated.cost.cores) == (30, site.description.cores.default)


@every_family(that=lambda description: description.selectors.ids)
def test_selectors_choose_devices_by_id(site):
    selectors = site.description.selectors
    first, second, third = (device.id for device in site.inventory.devices)
    assert site.bind(site.asking(annotations={selectors.ids: third}))[0].device_id == third
    assert site.bind(site.asking(annotations={selectors.not_ids: f"{first},{third}"}))[0].device_id == second
    assert site.refusal(site.asking(annotations={selectors.ids: "another"})).reason is Reason.CARD_ID


@every_family(that=lambda description: description.selectors.models)
def test_selectors_choose_devices_by_model(site):
    selectors, model = site.description.selectors, site.inventory.devices[0].kind.model
    assert site.refusal(site.asking(annotations={selectors.models: "another"})).reason is Reason.CARD_TYPE
    assert site.refusal(site.asking(annotations={selectors.not_models: model})).reason is Reason.CARD_TYPE
    assert site.bind(site.asking(annotations={selectors.models: model.lower()}))


@every_family(that=lambda description: description.memory)
def test_a_quota_limits_memory_in_the_vendor_s_unit_also_after_a_restart(site):
    memory = site.description.memory
    assert site.bind(site.asking(count=2, memory_mib=2048, cores=0))
    site.restart()
    site.limit(memory.resource, 6144 // memory.unit_mib)

    refusal = site.refusal(site.asking(memory_mib=3072, cores=0))
    assert (refusal.reason, refusal.needed, refusal.available) == (Reason.QUOTA, 3072, 2048)
    assert site.bind(site.asking(memory_mib=2048, cores=0))


@every_family(that=lambda description: description.cores)
def test_a_quota_limits_cores(site):
    site.limit(site.description.cores.resource, 50)
    assert site.bind(site.asking(memory_mib=1024, cores=30))
    assert site.refusal(site.asking(memory_mib=1024, cores=30)).reason is Reason.QUOTA


@every_family(that=lambda description: description.names.register)
def test_an_unreadable_register_closes_only_that_family(site):
    other = FAMILIES["Plain"].description
    raw = node_of(other)
    raw["metadata"]["annotations"][site.description.names.register] = "[{"
    inventory = read_inventory(as_node(raw), FAMILIES)
    assert inventory.closed.keys() == {site.description.word}
    assert f"annotation {site.description.names.register} is corrupt" in str(inventory.closed[site.description.word])
    assert [device.kind.family for device in inventory.devices] == [other.word] * DEVICES
