import ctypes
from pathlib import Path

import pytest

from deviceplugin.node.instances.claims import Instances
from protocol.devices import Amount, Grant
from protocol.errors import InputError
from slicewise.cli.drivers import drivers_for
from slicewise.cli.entry import build_parser
from tests.builders import as_pod, pod
from tests.fake_cndev import MluMachine
from vendors.cambricon import structs
from vendors.cambricon.cndev import Cndev
from vendors.cambricon.driver import MluDriver, MluSettings
from vendors.cambricon.emulated import EmulatedMlus
from vendors.cambricon.host import Host
from vendors.cambricon.sriov import set_virtual_functions
from vendors.common.driver import DriverError, OccupiedError, Tenant


@pytest.fixture
def machine(tmp_path, monkeypatch, request):
    made = MluMachine(tmp_path, api=getattr(request, "param", 6))
    monkeypatch.setenv("FAKE_CNDEV", made.env["FAKE_CNDEV"])
    return made


def driver_on(machine, *flags):
    [driver] = drivers_for(build_parser().parse_args(["device-plugin", *machine.flags, *flags]))
    return driver


def test_the_structs_have_the_headers_sizes():
    sizes = {"Number": 8, "Uuid": 56, "Serials": 24, "Memory5": 208, "Memory6": 176, "Pcie5": 48, "Pcie6": 64}
    sizes |= {"Health6": 16, "Link5": 12, "Link6": 44, "Remote5": 112, "Remote6": 376, "SmluSet": 16}
    sizes |= {"SmluProfileIds": 520, "SmluProfile": 144, "Smlu": 904}
    assert {name: ctypes.sizeof(getattr(structs, name)) for name in sizes} == sizes


@pytest.mark.parametrize("machine", [5, 6], indirect=True)
def test_cards_are_read_with_their_links_and_a_sick_one_returns(machine):
    driver = driver_on(machine)
    assert [(d.id, d.index, d.kind.model, d.kind.capacity.memory_mib, d.numa, d.fault) for d in driver.poll()] == [
        (f"MLU-u{slot}", slot, "MLU-MLU370-X8", 24576, slot // 2, "") for slot in range(4)
    ]
    shape = driver.topology().shape
    assert (shape.strengths[0], shape.strengths[2]) == ((0, 200, 0, 100), (0, 100, 0, 200))
    assert ([shape.place(n)["board"] for n in range(4)], driver.uses()["MLU-u0"].memory_bytes) == (
        ["a0", "a0", "a1", "a1"],
        7 << 20,
    )

    machine.set_states("bad", "lost")
    for _ in range(2):  # Cambricon's own plugin finds a card that is still bad healthy in the next round.
        assert [each.healthy for each in driver.poll()] == [False, False, True, True]
    (machine.root / "cards").unlink()
    assert {each.fault for each in driver.poll()} == {"cndevGetDeviceCount failed with 1: no driver"}
    machine.set_states()
    assert all(each.healthy for each in driver.poll())


def test_a_prohibited_card_is_unhealthy_unless_checks_are_off(machine, monkeypatch):
    machine.set_states("prohibited", "bad")
    assert [each.healthy for each in driver_on(machine).poll()] == [False, False, True, True]
    assert all(each.healthy for each in driver_on(machine, "--disable-health-check").poll())
    monkeypatch.setenv("DP_DISABLE_HEALTHCHECKS", "all")
    assert all(each.healthy for each in driver_on(machine).poll())


@pytest.mark.parametrize(
    ("flags", "resource", "tokens"),
    [
        ([], "mlu", ["MLU-u0"]),
        (["--enable-device-type"], "mlu370", ["MLU-u0"]),
        (["-mode", "env-share", "--virtualization-num=2"], "mlu", ["MLU-u0-_-1", "MLU-u0-_-2"]),
        (["--mode=mlu-share"], "mlu-mem", [f"MLU-u0-_-{k}" for k in range(1, 25)]),
    ],
)
def test_each_mode_has_cambricon_s_resource_and_ids(machine, flags, resource, tokens):
    driver = driver_on(machine, *flags)
    first = driver.poll()[0]
    assert driver.sockets == {f"cambricon.com/{resource}": "cambricon.sock"}
    assert driver.tokens(f"cambricon.com/{resource}", first) == tokens


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--mode=share", "env-share, sriov, topology-aware, mlu-share, dynamic-smlu"),
        ("--mlulink-policy=strict", "use one of best-effort, restricted, guaranteed"),
        ("--virtualization-num=0", "from 1 to 500"),
        ("--cnmon-path=bin/cnmon", "not an absolute path"),
    ],
)
def test_a_wrong_option_names_what_is_allowed(flag, cause, capsys):
    with pytest.raises(SystemExit):
        build_parser().parse_args(["device-plugin", flag])
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("missing", "flags", "error", "cause"),
    [
        ("usr/local/neuware/lib64/libcndev.so", ["--mode=default"], DriverError, "cannot load libcndev.so"),
        ("usr/bin/smlu-containerd", ["--mode=mlu-share"], DriverError, "smlu-containerd is missing on the host"),
        ("usr/bin/cnmon", ["--cnmon-path=/usr/bin/cnmon"], InputError, "cnmon is missing on the host"),
        ("usr/bin/cnmon", ["--mode=sriov", "--virtualization-num=5"], InputError, "use 1 to 4"),
    ],
)
def test_what_the_host_lacks_is_named(machine, missing, flags, error, cause):
    (machine.root / missing).unlink()
    with pytest.raises(error, match=cause):
        driver_on(machine, *flags).poll()


@pytest.mark.parametrize("machine", [5], indirect=True)
def test_smlu_on_an_old_driver_withdraws_the_cards_with_the_reason(machine):
    assert "sMLU needs 6" in driver_on(machine, "--mode=dynamic-smlu").poll()[0].fault


@pytest.mark.parametrize(
    ("before", "refused", "writes", "after"),
    [(0, "", "2", 2), (2, "", "", 2), (3, "", "02", 2), (3, "2", "023", 3), (3, "0", "0", 3)],
    ids=["from none", "as wanted", "by way of 0", "fails, and is restored", "in use"],
)
def test_a_change_of_virtual_functions_is_whole_or_undone(machine, monkeypatch, before, refused, writes, after):
    file, write, seen = machine.pci(0) / "sriov_numvfs", Path.write_text, []
    file.write_text(str(before))

    def kernel(path, text):
        seen.append(text.strip())
        if text.strip() == refused:
            raise OSError(16, "Device or resource busy")
        write(path, text)

    monkeypatch.setattr(Path, "write_text", kernel)
    if refused:
        with pytest.raises(DriverError, match="busy; it has 3, as before"):
            set_virtual_functions(machine.pci(0), 2, settle_s=0)
    else:
        set_virtual_functions(machine.pci(0), 2, settle_s=0)
    assert ("".join(seen), int(file.read_text())) == (writes, after)


def test_the_preferred_cards_have_the_most_rings_and_include_what_they_must(machine):
    driver, ids = (
        driver_on(machine, "--mode=topology-aware", "--mlulink-policy=restricted"),
        [f"MLU-u{n}" for n in range(4)],
    )
    driver.poll()
    assert driver.take_notes() == {"mluLinkPolicyUnsatisfied": None}
    assert driver.choose_tokens(ids[1:], [], 2) == driver.choose_tokens(ids, [ids[3]], 2) == ids[2:]
    assert (driver.choose_tokens(ids[1:], [], 1), driver.choose_tokens(ids[1:], [], 3)) == ([ids[1]], ids[1:])
    with pytest.raises(DriverError, match="needs 2 rings over 2 cards, and the best has 1"):
        driver.choose_tokens(ids[1:], [ids[1]], 2)
    assert driver.take_notes()["mluLinkPolicyUnsatisfied"].startswith("2-restricted-1")


class TestSmlu:
    @pytest.fixture(params=["cndev", "emulated"])
    def card(self, request, machine, tmp_path):
        hardware = Cndev(machine.root, sysfs=machine.root)
        if request.param == "emulated":
            hardware = EmulatedMlus("1xMLU370-X8", tmp_path / "emulated", node_name="n1")
        driver = MluDriver(hardware, MluSettings("dynamic-smlu", host=Host(machine.root)))
        self.hardware, self.id = hardware, driver.poll()[0].id
        self.reopen = lambda boot="1": Instances(driver.partitioner, tmp_path / "claims.json", boot_id=boot)

    def provide(self, instances, name, cores=30):
        tenant = Tenant(as_pod(pod(name=name)), "main", [Grant(self.id, Amount(1, 1024, cores * 10))])
        return instances.provide(tenant.pod, instances.plan(tenant), [name])[0]

    def test_equal_instances_share_a_profile_which_goes_with_the_last(self, card):
        instances = self.reopen()
        made = [self.provide(instances, f"p{number}", cores=5) for number in range(20)]
        assert (len({each.uuid for each in made}), len(self.hardware.profiles(0))) == (20, 1)
        assert self.provide(self.reopen(), "p0", cores=5) == made[0]
        with pytest.raises(OccupiedError, match="no room"):
            self.provide(instances, "one-too-many")
        self.reopen().release({f"uid-p{number}" for number in range(1, 20)})
        assert ([each.name for each in self.reopen().survey()], len(self.hardware.profiles(0))) == (["uid-p0"], 1)
        self.reopen().release({"uid-p0"})
        assert (self.reopen().survey(), self.hardware.profiles(0)) == ([], [])

    def test_somebody_else_s_instance_is_listed_and_left_alone(self, card):
        self.hardware.create_instance(0, self.hardware.create_profile(0, 30, 1024), "")
        self.provide(instances := self.reopen(), "p")
        instances.release({"uid-p"})
        assert [(each.state, each.cores, each.memory_mib) for each in instances.survey()] == [("foreign", 30, 1024)]

    def test_after_a_reboot_it_is_made_again_before_its_container_starts(self, card):
        made = self.provide(self.reopen(), "p")
        self.hardware.destroy_instance(0, made.inner_id)
        (instances := self.reopen("2")).restore(["p"])
        assert [(each.uuid, each.state) for each in instances.survey()] == [(made.uuid, "inUse")]

    @pytest.mark.parametrize("card", ["cndev"], indirect=True)
    def test_one_that_cannot_be_destroyed_is_an_orphan_until_it_can(self, card, machine):
        self.provide(instances := self.reopen(), "p")
        machine.set_states("bad")
        instances.release({"uid-p"})
        assert [each.state for each in instances.survey()] == ["orphaned"]
        machine.set_states()
        instances.release({"uid-p"})
        assert instances.survey() == []


def test_instances_are_served_under_the_configured_names(machine):
    memory, cores = "cambricon.com/mlu370.smlu.vmemory", "cambricon.com/mlu370.smlu.vcore"
    names = f"--cambricon-mlu-memory={memory}", f"--cambricon-mlu-cores={cores}"
    driver = driver_on(machine, "--mode=dynamic-smlu", *names)
    device = driver.poll()[0]
    assert device.kind.resources == (cores, memory)
    assert [len(driver.tokens(resource, device)) for resource in driver.sockets] == [100, 96]
