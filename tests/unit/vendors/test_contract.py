"""What every vendor promises. A new line in the catalog is tested here with no more work."""

import random
from collections import Counter
from contextlib import suppress

import pytest

from placement.state.inventory import read_inventory
from placement.state.quota import read_quota
from protocol.errors import InputError
from protocol.family import system_annotations
from protocol.objects import Metadata
from protocol.queues.cards import CARD, charge_on, is_card
from protocol.quota import QuotaSpec, ResourceQuota
from protocol.refusals import Reason
from tests.builders import as_node, as_pod
from tests.unit.vendors.site import FAMILIES, Site, asking, node_of
from webhook.admission import admit

SIZES_MIB = {"Ascend910A": 4369, "Ascend310P": 3072, "XPU": 24576, "Enflame": 6144}
SIZES_MIB |= dict.fromkeys(("Ascend910B2", "Ascend910B4"), 8192)
SIZES_MIB |= dict.fromkeys(("Ascend910B3", "Ascend910B4-1", "Ascend910C"), 16384)
"""A share that the family gives as it is asked. Any other gives 4096 MiB."""


def every_family(that=lambda family: True):
    return pytest.mark.parametrize("site", [word for word, family in FAMILIES.items() if that(family)], indirect=True)


def has_memory(family):
    return family.description.memory


def has_free_cores(family):
    """Those of the others follow from the size."""
    return family.description.cores and family.names.family not in SIZES_MIB


class OneFamily(Site):
    def __init__(self, family):
        super().__init__(node_of(family))
        self.family, self.description = family, family.description
        self.share_mib = SIZES_MIB.get(self.description.word, 4096)

    def pod(self, *, count=1, memory_mib=0, cores=None, containers=1, **fields):
        """Without what the vendor has no resource for."""
        description = self.description
        limits = {description.count: count}
        if description.memory and memory_mib:
            limits[description.memory.resource] = memory_mib // description.memory.unit_mib
        if has_free_cores(self.family) and cores is not None:
            limits[description.cores.resource] = cores
        if self.family.is_third_party and self.family.names.fraction_resource and memory_mib:
            limits = {self.family.names.fraction_resource: count}
        return asking(*[limits] * containers, **fields)

    def share(self, cores=4, **fields):
        return self.pod(memory_mib=self.share_mib, cores=cores, **fields)

    def fill(self, seed):
        """Everything that was granted to a run of random pods, some of which have ended meanwhile."""
        chance, granted = random.Random(seed), {}
        for _ in range(40):
            raw = self.pod(
                count=chance.choice([1, 1, 1, 2]),
                memory_mib=chance.choice([0, 1024, 8192, self.share_mib, self.share_mib]),
                cores=chance.choice([None, 0, 8, 16, 60]),
                containers=chance.choice([1, 1, 2]),
                annotations={"hami.io/node-scheduler-policy": chance.choice(["binpack", "least-waste"])},
            )
            with suppress(InputError):
                if plan := self.bind(raw):
                    granted[raw["metadata"]["name"]] = [grant for grants in plan.assignment for grant in grants]
                    assert all(len({grant.device_id for grant in grants}) == len(grants) for grants in plan.assignment)
            if self.bound and chance.random() < 0.15:
                self.end(ending := chance.choice(self.bound))
                del granted[ending["metadata"]["name"]]
        return [grant for grants in granted.values() for grant in grants]

    def fill_up(self):
        while self.bind(self.share()):
            assert len(self.bound) < 100

    def booked(self):
        return {device.id: self.ledger.nodes["n1"].booked(device.id) for device in self.devices}

    def limit(self, resource, hard):
        quota = ResourceQuota(Metadata("budget", "default"), QuotaSpec({f"limits.{resource}": str(hard)}))
        self.ledger.quotas.set_quota(read_quota(quota, FAMILIES))


@pytest.fixture
def site(request):
    return OneFamily(FAMILIES[request.param])


@every_family()
def test_a_pod_is_sent_to_our_scheduler_and_admitting_it_again_changes_nothing(site):
    for raw in map(site.admitted, (site.share(), site.pod(), site.pod(count=2))):
        assert raw["spec"]["schedulerName"] == "hami-scheduler"
        assert admit(as_pod(raw), site.webhook).operations == []


@every_family()
def test_a_count_that_is_no_count_is_refused_by_name(site):
    for count in ("1.5", "-1", "many", "1e12"):
        with pytest.raises(InputError, match=site.description.count):
            site.admitted(site.pod(count=count))


@every_family()
def test_no_device_is_over_committed_and_a_restart_finds_the_same_bookings(site):
    for seed in range(2):
        site = OneFamily(site.family)
        granted = site.fill(seed)
        assert 0 < len(site.bound) < 35
        before = site.booked()
        site.restart()
        assert site.booked() == before

        for device in site.devices:
            costs = [grant.cost for grant in granted if grant.device_id == device.id]
            capacity, load = device.kind.capacity, before[device.id]
            assert len(costs) == load.slots <= capacity.slots
            assert sum(cost.memory_mib for cost in costs) == load.memory_mib <= capacity.memory_mib
            assert sum(cost.compute_milli for cost in costs) == load.compute_milli <= capacity.compute_milli
            assert sum(cost.mask for cost in costs) == load.mask


@every_family()
def test_a_user_cannot_write_what_a_bind_writes(site):
    site.bind(site.share())
    assert site.written.keys() <= system_annotations(FAMILIES)
    assert (
        site.admitted(site.share(annotations=site.written))["metadata"]["annotations"].keys().isdisjoint(site.written)
    )
    assert site.locks == ([site.description.lock] if site.description.lock else [])


@every_family(that=has_memory)
def test_memory_is_booked_and_written_in_mib_whatever_its_unit(site):
    grant = site.bind(site.share()).assignment[0][0]
    device_id, _, written_mib, _ = site.written[site.family.names.allocated].partition(":")[0].split(",")
    assert (device_id, int(written_mib), grant.cost.memory_mib) == (grant.device_id, site.share_mib, site.share_mib)


@every_family(that=has_memory)
def test_more_memory_than_a_device_has_is_never_given(site):
    too_much = site.pod(memory_mib=512 * 1024)
    if site.description.word == "Enflame":  # Its count is a slice's size, and wins over the memory.
        del too_much["spec"]["containers"][0]["resources"]["limits"][site.description.count]
    try:
        said = site.indexes(too_much)
    except InputError as error:
        said = str(error)
    assert any(words in said for words in ("needs 524288 MiB", "the sizes", "they are 1g.6gb"))


@every_family(that=has_free_cores)
def test_cores_count_as_asked_and_have_the_vendor_s_default(site):
    resource = site.description.cores.resource
    plans = site.bind(site.share(cores=8)), site.bind(site.share(cores=None))
    usages = [site.ledger.booking(plan.pod.metadata.uid).usage.get(resource, 0) for plan in plans]
    assert usages == [8, site.description.cores.default]


@every_family(that=lambda family: family.description.selectors.ids)
def test_selectors_choose_devices_by_id(site):
    selectors, ids = site.description.selectors, [device.id for device in site.devices]
    assert set(site.indexes(site.share(annotations={selectors.ids: ",".join(ids[:2])}))[0]) <= {0, 1}
    assert set(site.indexes(site.share(annotations={selectors.not_ids: ", ".join(ids[:2])}))[0]) <= {2, 3}
    assert site.refusal(site.share(annotations={selectors.ids: "another"})).reason is Reason.CARD_ID


@every_family(that=lambda family: family.description.selectors.models)
def test_selectors_choose_devices_by_model(site):
    selectors, model = site.description.selectors, site.devices[0].kind.model
    assert site.refusal(site.share(annotations={selectors.models: "another"})).reason is Reason.CARD_TYPE
    assert site.refusal(site.share(annotations={selectors.not_models: model})).reason is Reason.CARD_TYPE
    assert site.bind(site.share(annotations={selectors.models: model.lower()}))


@every_family(that=has_memory)
def test_a_quota_limits_memory_in_the_vendor_s_unit_also_after_a_restart(site):
    memory = site.description.memory
    a_pod_s_mib = site.share_mib * len(site.bind(site.share()).assignment[0])
    site.restart()
    site.limit(memory.resource, 2 * a_pod_s_mib // memory.unit_mib - 1)
    refusal = site.refusal(site.share())
    assert (refusal.reason, refusal.needed, refusal.available) == (
        Reason.QUOTA,
        a_pod_s_mib,
        a_pod_s_mib - memory.unit_mib,
    )
    site.limit(memory.resource, 2 * a_pod_s_mib // memory.unit_mib)
    assert site.bind(site.share())


@every_family(that=has_free_cores)
def test_a_quota_limits_cores_also_after_a_restart(site):
    assert site.bind(site.share(cores=8))
    site.restart()
    site.limit(site.description.cores.resource, 16)
    assert site.refusal(site.share(cores=9)).reason is Reason.QUOTA
    assert site.bind(site.share(cores=8))


@every_family()
def test_a_quota_limits_the_count(site):
    count = site.ledger.booking(site.bind(site.pod()).pod.metadata.uid).counts
    site.limit(site.description.count, dict(count)[site.description.count])
    assert site.refusal(site.pod()).reason is Reason.QUOTA


@every_family()
def test_an_urgent_pod_evicts_one_like_it_and_an_equal_one_none(site):
    site.fill_up()
    assert site.victims(site.share()) == []
    [victim] = site.victims(site.share(priority=9))
    site.end(victim)
    assert site.bind(site.share(priority=9))


@every_family()
def test_a_gang_starts_all_or_nothing(site):
    site.fill_up()
    gang = {"labels": {"slicewise.io/gang": "g"}, "annotations": {"slicewise.io/gang-size": "2"}}
    members = [site.admitted(site.share(**gang)) for _ in range(2)]
    for expected in ([None, None], ["n1", "n1"]):
        site.end(site.bound[-1])
        for member in members:
            site.filter(member)
        site.tend_gangs()
        assert [site.filter(member) for member in members] == expected


@every_family(that=lambda family: family.is_third_party)
def test_a_queue_counts_a_full_device_as_about_one_card(site):
    site.fill_up()
    charges = Counter()
    for booking in site.ledger.nodes["n1"].bookings.values():
        for device in site.devices:
            charges[device.id] += charge_on(device.kind, booking.loads[device.id]) if device.id in booking.loads else 0
    assert all(is_card(device.kind) and 0.8 * CARD <= charges[device.id] <= CARD for device in site.devices), charges


@every_family(that=lambda family: family.names.register)
@pytest.mark.parametrize("value", ["[{", '[{"id": 1, "uuid": 1}]'])
def test_an_unreadable_register_closes_only_that_family(site, value):
    register, word = site.family.names.register, site.description.word
    inventory = read_inventory(as_node(node_of(FAMILIES["Plain"], annotations={register: value})), FAMILIES)
    assert inventory.closed.keys() == {word}
    assert f"annotation {register} is corrupt" in str(inventory.closed[word])
    assert [device.kind.family for device in inventory.devices] == ["Plain"] * 4
