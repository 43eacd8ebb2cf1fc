"""Instances on the node. Tests that take `machine` run on the fake NVML and on emulated cards."""

import json
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import pynvml
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from deviceplugin.node.instances.claims import Instances
from deviceplugin.node.instances.strangers import free_of_strangers
from deviceplugin.node.view import tenants_of
from protocol.accounting.holders import read_holders
from protocol.codecs.partitions import Partition, Placement, State
from protocol.devices import Amount, Grant
from protocol.errors import InputError
from tests.builders import ALLOCATED, ROOT, as_pod, pod
from vendors.common.driver import DriverError, Occupancy, OccupiedError, Tenant
from vendors.nvidia.delivery.listing import Listing
from vendors.nvidia.driver import DriverSettings, NvidiaDriver
from vendors.nvidia.family import Nvidia
from vendors.nvidia.hardware.emulated import EmulatedCards
from vendors.nvidia.hardware.health import FIRST_QUARANTINE_S
from vendors.nvidia.hardware.nvml import opened_card
from vendors.nvidia.limits.enforcer import LimitSettings
from vendors.nvidia.mig.emulated import EmulatedMig
from vendors.nvidia.sharing import Sharing

NOBODY = Occupancy([], frozenset())


class Killed(BaseException):
    pass


class Mortal:
    """Dies before or after a chosen step that changes the hardware or our file."""

    def __init__(self, hardware):
        self.hardware, self.steps_left = hardware, None

    def guard(self, step):
        def guarded(*arguments):
            self._tick()
            result = step(*arguments)
            self._tick()
            return result

        return guarded

    def _tick(self):
        if self.steps_left is not None:
            self.steps_left -= 1
            if self.steps_left < 0:
                self.steps_left = None
                raise Killed

    def __getattr__(self, name):
        method = getattr(self.hardware, name)
        return self.guard(method) if name.startswith(("create", "destroy")) else method


class Plugin:
    def __init__(self, machine, folder, clock, **driver):
        self.machine, self.folder, self.boot = machine, folder, 0
        self.source = machine.source(clock)
        self.hardware = Mortal(machine.mig(self.source))
        self.start(**driver)

    def start(self, mode="mig", **driver):
        options = DriverSettings(mode=mode, mig=self.hardware, limits=LimitSettings(self.folder / "c"), **driver)
        self.driver = NvidiaDriver(self.source, Nvidia().names, options)
        self.driver.poll(), self.driver.supervise(NOBODY)
        self.devices = self.driver.poll()
        self.instances = Instances(self.driver.partitioner, self.folder / "instances.json", boot_id=str(self.boot))
        self.instances._save = self.hardware.guard(self.instances._save)

    def reboot(self):
        self.machine.lose_instances()
        self.boot += 1
        self.start()

    def wanted(self, name, start, card=0):
        profile = next(each for each in self.devices[card].kind.profiles if each.name == name)
        return Partition(
            self.devices[card].id, name, Placement(start, profile.placements[0][1]), exclusive=profile.exclusive
        )

    def provide(self, pod_name, *places):
        return self.instances.provide(as_pod(pod(name=pod_name)), [self.wanted(*each) for each in places], [pod_name])

    def make_by_hand(self, *place):
        return self.driver.partitioner.create(self.wanted(*place))

    def states(self):
        return {(each.profile, each.placement.start): each.state for each in self.instances.survey()}

    def hand_over(self, partitions):
        grants = [Grant(each.device_id, Amount(1, 1, 0, each.mask), each.profile) for each in partitions]
        return self.driver.hand_over(Tenant(as_pod(pod()), "main", grants, partitions=partitions))


@pytest.fixture
def open_plugin(tmp_path, clock):
    opened = []

    def make(machine, *models, **driver):
        machine.install(*models or ["A100-40GB"])
        opened.append(Plugin(machine, tmp_path, clock, **driver))
        return opened[-1]

    yield make
    for each in opened:
        each.source.close()


def test_each_card_has_its_own_profiles_and_mode(machine, open_plugin, caplog):
    plugin = open_plugin(machine, "A100-40GB", "A30", "T4", "A30", card_modes={"3": "hami-core"})
    assert [(d.kind.mode, d.kind.capacity.slots, d.fault) for d in plugin.devices] == [
        ("mig", 7, ""), ("mig", 4, ""), ("hami-core", 10, ""), ("hami-core", 10, "")
    ]  # fmt: skip
    assert plugin.devices[0].kind.profiles[2] == ("3g.20gb", 19968, 43, 3, ((0, 4), (4, 4)), False)
    assert plugin.devices[1].kind.profiles[4] == ("2g.12gb+me", 11968, 50, 2, ((0, 2), (2, 2)), True)
    assert [plugin.hardware.is_on(device.id) for device in plugin.devices] == [True, True, None, False]
    assert "has no MIG" in caplog.text


def test_the_mode_is_never_switched_under_a_process_or_a_pod(machine, open_plugin):
    plugin = open_plugin(machine, "A30", mode="hami-core")
    machine.hold_memory(100, pid=1)
    plugin.start()
    card = plugin.devices[0].id
    assert ("once its pods and processes have ended" in plugin.devices[0].fault, plugin.hardware.is_on(card)) == (
        True,
        False,
    )
    machine.hold_memory(0, pid=1)
    plugin.driver.supervise(Occupancy([Tenant(as_pod(pod()), "main", [Grant(card, Amount(1, 100))])], frozenset()))
    assert (plugin.driver.poll()[0].healthy, plugin.hardware.is_on(card)) == (False, False)
    plugin.driver.supervise(NOBODY)
    assert plugin.driver.poll()[0].healthy


def test_a_switch_that_needs_a_reset_says_so_and_is_not_hammered(nvml_machine, open_plugin):
    (nvml_machine.folder / "mig-fails").write_text("nvmlDeviceSetMigMode")
    plugin = open_plugin(nvml_machine)
    assert "reset the card" in plugin.driver.poll()[0].fault
    assert nvml_machine.calls().count("set-mig-mode") == 1


@pytest.mark.parametrize(
    "second", [("1g.5gb", 5), ("2g.10gb", 1), ("1g.5gb+me", 0)], ids=["overlap", "illegal start", "engines taken"]
)
def test_the_cards_enforce_the_real_rules(machine, open_plugin, second):
    plugin = open_plugin(machine)
    plugin.make_by_hand("2g.10gb", 4), plugin.make_by_hand("1g.5gb+me", 6)
    with pytest.raises(DriverError, match="cannot create a GPU instance"):
        plugin.make_by_hand(*second)


def test_a_container_gets_its_uuids_and_no_limiter(machine, open_plugin):
    plugin = open_plugin(machine)
    made = plugin.provide("a", ("1g.10gb", 6), ("1g.5gb+me", 4), ("4g.20gb", 0))
    uuids = [each.uuid for each in made]
    handover = plugin.hand_over(made)
    assert (handover.env, handover.mounts, len(set(uuids))) == ({"NVIDIA_VISIBLE_DEVICES": ",".join(uuids)}, [], 3)
    assert plugin.provide("a", ("4g.20gb", 0)) == made[2:]
    with pytest.raises(DriverError, match="assigned no slice"):
        plugin.driver.hand_over(Tenant(as_pod(pod()), "main", [Grant(plugin.devices[0].id, Amount(1, 100))]))


def test_a_slice_s_device_nodes_are_its_parent_s_and_its_two_capabilities(nvml_machine, open_plugin, tmp_path):
    (minors := tmp_path / "mig-minors").write_text(
        "config 1\ngpu4/gi1/access 12\ngpu4/gi1/ci0/access 13\ngpu0/gi1/access 9\n"
    )
    plugin = open_plugin(nvml_machine, listing=Listing(pass_device_specs=True, by_index=True, mig_minors=minors))
    handover = plugin.hand_over(plugin.provide("a", ("1g.5gb", 0)))
    paths = [node.container_path for node in handover.device_nodes]
    assert paths[-3:] == ["/dev/nvidia4", "/dev/nvidia-caps/nvidia-cap12", "/dev/nvidia-caps/nvidia-cap13"]
    assert handover.env["NVIDIA_VISIBLE_DEVICES"].startswith("MIG-")


@pytest.mark.parametrize("step", ["nvmlDeviceCreateGpuInstanceWithPlacement", "nvmlGpuInstanceCreateComputeInstance"])
def test_a_failed_creation_gives_the_driver_s_reason_and_leaks_nothing(nvml_machine, open_plugin, step):
    plugin = open_plugin(nvml_machine)
    (nvml_machine.folder / "mig-fails").write_text(step)
    with pytest.raises(DriverError, match=r"(?i)cannot create a .* instance of GPU-.*insufficient resources"):
        plugin.provide("a", ("1g.5gb", 0))
    assert (plugin.states(), plugin.instances.claims()) == ({}, [])


def test_a_container_s_slices_are_all_made_or_none_and_a_stranger_s_is_left_alone(machine, open_plugin):
    plugin = open_plugin(machine)
    plugin.make_by_hand("3g.20gb", 4)
    for place in (("1g.5gb", 5), ("3g.20gb", 4)):
        with pytest.raises(OccupiedError, match=r"3g\.20gb that we did not make"):
            plugin.provide("a", ("1g.5gb", 0), place)
    plugin.instances.release({"uid-a"})
    assert plugin.states() == {("3g.20gb", 4): State.FOREIGN}


def test_a_slice_in_use_is_orphaned_until_it_can_be_destroyed(nvml_machine, open_plugin):
    plugin = open_plugin(nvml_machine)
    plugin.provide("a", ("7g.40gb", 0))
    (nvml_machine.folder / "mig-fails").write_text("nvmlComputeInstanceDestroy")
    plugin.instances.release({"uid-a"})
    assert plugin.states() == {("7g.40gb", 0): State.ORPHANED}
    with pytest.raises(OccupiedError, match="of pod default/a is still in its place"):
        plugin.provide("b", ("7g.40gb", 0))
    (nvml_machine.folder / "mig-fails").unlink()
    plugin.instances.release({"uid-a"})
    assert plugin.states() == {}


def test_what_live_pods_name_is_adopted_when_our_file_is_unreadable(machine, open_plugin, tmp_path):
    plugin = open_plugin(machine)
    [named], _ = plugin.provide("a", ("1g.5gb", 0)), plugin.provide("b", ("1g.5gb", 1))
    (tmp_path / "instances.json").write_text("{")
    plugin.start()
    plugin.instances.adopt([(as_pod(pod(name="a")), named)])
    assert plugin.states() == {("1g.5gb", 0): State.IN_USE, ("1g.5gb", 1): State.FOREIGN}
    plugin.instances.release({"uid-a", "uid-b"})
    assert list(plugin.states()) == [("1g.5gb", 1)]


def test_after_a_reboot_only_a_survivor_s_slice_comes_back(machine, open_plugin):
    plugin = open_plugin(machine)
    [survivor], _ = plugin.provide("a", ("1g.5gb", 0)), plugin.provide("failed", ("3g.20gb", 4))
    plugin.instances.restore(["a"])
    plugin.reboot()
    plugin.make_by_hand("3g.20gb", 4)
    plugin.instances.release({"uid-failed"})
    plugin.instances.restore(["a"])
    assert plugin.states() == {("1g.5gb", 0): State.IN_USE, ("3g.20gb", 4): State.FOREIGN}
    assert plugin.instances.survey()[0].uuid == survivor.uuid


def test_a_slice_that_comes_back_under_another_uuid_fails_its_container_and_goes_with_its_pod(
    nvml_machine, open_plugin
):
    plugin = open_plugin(nvml_machine)
    [made] = plugin.provide("a", ("1g.5gb", 0))
    (nvml_machine.folder / "mig-salt").write_text("1")
    plugin.reboot()
    for _ in range(2):
        with pytest.raises(DriverError, match=f"instead of {made.uuid}; create the pod again"):
            plugin.instances.restore(["a"])
    plugin.instances.release({"uid-a"})
    assert plugin.states() == {}


@pytest.mark.parametrize("strategy", ["single", "mixed"])
def test_static_instances_are_devices_that_are_never_destroyed(machine, open_plugin, strategy):
    plugin = open_plugin(machine, "A100-40GB", "T4")
    made = [plugin.make_by_hand("3g.20gb", start) for start in (0, 4)]
    plugin.start(mode="hami-core")
    assert "MIG mode is on" in plugin.devices[0].fault
    plugin.start(mode="hami-core", mig_strategy=strategy)
    assert [(d.id, d.kind.mode, d.kind.capacity.memory_mib) for d in plugin.devices[:2]] == [
        (each.uuid, f"mig-{strategy}", 19968) for each in made
    ]
    assert plugin.devices[2].kind.mode == "hami-core"
    given = plugin.provide("a", ("3g.20gb", 0, 1))
    assert plugin.hand_over(given).env == {"NVIDIA_VISIBLE_DEVICES": made[1].uuid}
    plugin.instances.release({"uid-a"})
    plugin.start()
    assert list(plugin.states().values()) == [State.FOREIGN] * 2


@pytest.mark.parametrize(
    ("model", "profile", "multiprocessors"),
    [
        ("H100-80GB", "1g.20gb", 26),
        ("H100-80GB", "1g.10gb", 16),
        ("H100-80GB", "3g.40gb", 60),
        ("H100-80GB", "7g.80gb", 132),
        ("A100-40GB", "1g.10gb", 14),
    ],
)
def test_a_slice_has_all_the_multiprocessors_that_it_is_charged_for(
    nvml_machine, open_plugin, model, profile, multiprocessors
):
    plugin = open_plugin(nvml_machine, model)
    plugin.provide("a", (profile, 0))
    with opened_card(nvml_machine.root, plugin.devices[0].id, "look") as card:
        instance = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card, 0)
        assert pynvml.nvmlDeviceGetAttributes(instance).multiprocessorCount == multiprocessors


@pytest.mark.parametrize(
    ("model", "reserved_mib", "memory_mib", "names"),
    [
        ("A100-40GB", 700, 40260, ["1g.5gb", "2g.10gb", "3g.20gb", "4g.20gb", "7g.40gb"]),
        ("H100-80GB", 1100, 81152, ["1g.10gb", "2g.20gb", "3g.40gb", "4g.40gb", "7g.80gb"]),
    ],
    ids=["less the reserve", "never less than the largest profile"],
)
def test_the_driver_s_reserve_changes_no_profile(nvml_machine, open_plugin, model, reserved_mib, memory_mib, names):
    nvml_machine.reserve(reserved_mib)
    [device] = open_plugin(nvml_machine, model, sharing=Sharing(margin_mib=2000)).devices
    assert [profile.name for profile in device.kind.profiles[:5]] == names
    assert (device.kind.capacity.memory_mib, device.withheld_mib) == (memory_mib, 0)


@pytest.mark.parametrize("inner_id", [0, -1], ids=["and its compute instance", "alone"])
def test_an_xid_that_names_a_gpu_instance_withdraws_only_that_one(nvml_machine, open_plugin, clock, inner_id):
    plugin = open_plugin(nvml_machine)
    _, second = (plugin.make_by_hand("3g.20gb", start) for start in (0, 4))
    plugin.driver.poll()
    nvml_machine.raise_xid(0, 94, outer_id=second.outer_id, inner_id=inner_id)
    assert [device.fault for device in plugin.driver.poll()] == [""]  # In mode mig, the card is the device.
    plugin.start(mode="hami-core", mig_strategy="single")
    assert [device.fault for device in plugin.devices] == ["", "critical error Xid 94"]
    clock.now += FIRST_QUARANTINE_S
    assert [device.healthy for device in plugin.driver.poll()] == [True, True]

    nvml_machine.raise_xid(0, 119, outer_id=second.outer_id, inner_id=inner_id)
    assert ["calls for a reset" in device.fault for device in plugin.driver.poll()] == [True, True]


def clear(plugin, held=()):
    plugin.instances.survey()
    plugin.instances.clear_foreign(plugin.driver.devices_to_clear(), held)
    return [start for _, start in plugin.states()]


def test_foreign_instances_are_destroyed_only_on_request_and_only_in_mode_mig(machine, open_plugin):
    plugin = open_plugin(machine)
    foreign = [plugin.make_by_hand("1g.5gb", start) for start in range(6)]
    plugin.provide("ours", ("1g.5gb", 6))
    assert clear(plugin) == list(range(7))
    for strategy in ("none", "mixed"):
        plugin.start(mode="hami-core", mig_strategy=strategy, destroy_foreign_mig=True)
        clear(plugin)
        assert len(plugin.hardware.instances(foreign[0].device_id)) == 7
    plugin.start(destroy_foreign_mig=True)
    assert clear(plugin, held=[foreign[2]]) == [2, 6]
    assert clear(plugin) == [6]


def test_a_foreign_instance_stays_while_it_has_a_process(nvml_machine, open_plugin, caplog):
    plugin = open_plugin(nvml_machine, destroy_foreign_mig=True)
    foreign = [plugin.make_by_hand("1g.5gb", start) for start in range(7)]
    (nvml_machine.folder / "mig-busy").write_text(str(foreign[3].outer_id))
    assert clear(plugin) == clear(plugin) == [3]
    assert caplog.text.count("stays until it can be destroyed") == 1
    (nvml_machine.folder / "mig-busy").unlink()
    assert clear(plugin) == []


@pytest.mark.parametrize(
    ("limits", "annotations", "expected"),
    [
        pytest.param({}, {}, {"GPU-a", "GPU-b"}, id="a pod with no card"),
        pytest.param({"nvidia.com/gpu": 1}, {ALLOCATED: "GPU-a[0-3],NVIDIA,4864,0:;"}, {"GPU-b"}, id="HAMi v2.5's"),
        pytest.param({"nvidia.com/gpu": 1}, {ALLOCATED: "GPU-a,"}, set(), id="a corrupt assignment"),
        pytest.param({"nvidia.com/gpu": 1}, {}, set(), id="another plugin's card"),
        pytest.param({"nvidia.com/mig-1g.5gb": 1}, {}, set(), id="another plugin's slice"),
    ],
)
def test_no_card_is_cleared_under_a_pod_that_does_not_name_its_instance(limits, annotations, expected):
    raw = pod(annotations=annotations)
    raw["spec"]["containers"] = [{"name": "main", "resources": {"limits": limits}}]
    running, names, tenants = as_pod(raw, phase="Running"), Nvidia().names, []
    with suppress(InputError):
        tenants = tenants_of(running, read_holders(running, names))
    occupancy = Occupancy(tenants, frozenset({running.metadata.uid}))
    assert free_of_strangers({"GPU-a", "GPU-b"}, occupancy, [running], names) == expected
    assert free_of_strangers({"GPU-a", "GPU-b"}, occupancy._replace(live_pods=None), [running], names) == set()


PLACES = [
    ("1g.5gb", 0),
    ("1g.5gb", 1),
    ("1g.5gb+me", 2),
    ("1g.5gb+me", 3),
    ("2g.10gb", 0),
    ("2g.10gb", 2),
    ("4g.20gb", 0),
]
DEATHS = st.none() | st.integers(0, 15)
STEPS = st.tuples(st.lists(st.sampled_from(PLACES), max_size=2, unique=True), st.integers(0, 5), DEATHS, st.booleans())


def kill_and_check(plugin, steps):
    """A step with places is a new pod, and one without ends a pod. A pod whose Allocate is cut short fails."""
    plugin.make_by_hand("3g.20gb", 4)
    live, gone = {}, set()
    for number, (places, leaver, death, tidy) in enumerate(steps):
        plugin.hardware.steps_left = death
        name = f"p{number if places else leaver}"
        live.pop(name, None), gone.add(f"uid-{name}")
        try:
            with suppress(DriverError):
                if places:
                    live[name] = plugin.provide(name, *places)
                    gone.remove(f"uid-{name}")
            if tidy or not places:
                plugin.instances.release(gone)
        except Killed:
            plugin.start()
        plugin.hardware.steps_left = None
        existing = plugin.instances.survey()
        assert sum(each.mask.bit_count() for each in existing) == sum({each.mask for each in existing}).bit_count()
        held = [each.uuid for made in live.values() for each in made]
        assert set(held) <= {each.uuid for each in existing}
        assert len(held) == len(set(held))
    plugin.instances.release(gone)
    assert {e.uuid for e in plugin.instances.survey() if e.placement.start < 4} == {
        e.uuid for m in live.values() for e in m
    }
    plugin.instances.release({f"uid-{name}" for name in live})
    assert (plugin.states(), plugin.instances.claims()) == ({("3g.20gb", 4): State.FOREIGN}, [])


@pytest.mark.parametrize("phase", ["create", "destroy"])
def test_the_plugin_is_killed_at_every_step(machine, open_plugin, phase):
    plugin = open_plugin(machine)
    deaths = []
    for death in range(20):
        plugin.reboot()
        first = plugin.instances
        steps = [
            (PLACES[:2], 0, death if phase == "create" else None, False),
            ([], 0, death if phase == "destroy" else None, True),
        ]
        kill_and_check(plugin, [*steps, (PLACES[-1:], 0, None, True)])
        deaths.append(plugin.instances is not first)
    steps_taken = 16 if phase == "create" else 12
    assert deaths == [True] * steps_taken + [False] * (20 - steps_taken)


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(steps=st.lists(STEPS, max_size=8))
def test_no_run_of_pods_and_deaths_leaks_or_overlaps(machine, clock, steps):
    machine.install("A100-40GB")
    machine.lose_instances()
    with tempfile.TemporaryDirectory() as folder:
        plugin = Plugin(machine, Path(folder), clock)
        try:
            kill_and_check(plugin, steps)
        finally:
            plugin.source.close()


def test_the_file_of_format_version_1_still_opens(nvml_machine, open_plugin, tmp_path):
    plugin = open_plugin(nvml_machine)
    shutil.copy(ROOT / "tests/fixtures/instances-v1.json", tmp_path / "instances.json")
    plugin.reboot()
    plugin.instances.restore(["token"])
    promised = json.loads((ROOT / "tests/fixtures/instances-v1.json").read_text())["claims"][0]["partition"]["migUUID"]
    assert [(each.uuid, each.state) for each in plugin.instances.survey()] == [(promised, State.IN_USE)]


def test_an_emulated_card_that_has_just_vanished_refuses_a_slice_as_a_real_one_would(tmp_path):
    (layout := tmp_path / "layout.yaml").write_text("cards: [{model: A30, count: 2}]")
    cards = EmulatedCards(str(layout), node_name="n1")
    mig, last = EmulatedMig(cards, tmp_path / "mig.json"), cards.read()[-1].uuid
    smallest = min(mig.shapes(last), key=lambda shape: shape.size)
    mig.create_gpu_instance(last, smallest, 0)
    layout.write_text("cards: [{model: A30, count: 1}]")
    with pytest.raises(DriverError, match="GPU is lost"):
        mig.create_gpu_instance(last, smallest, 1)
