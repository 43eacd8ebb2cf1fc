"""What the drivers learn of the machine, and what the agent tells the kubelet of it."""

import json

import pytest

from deviceplugin.kubelet.alignment import misalignment, preferred_tokens
from protocol.codecs.tree import MAX_TREE_BYTES, Consumer, encode_tree
from protocol.devices import Amount, Device, Grant, Kind
from protocol.errors import InputError
from tests.builders import as_pod, pod
from tests.fake_nvml import add_nic
from vendors.common.driver import DriverError, Tenant
from vendors.nvidia.driver import DriverSettings, NvidiaDriver
from vendors.nvidia.family import Nvidia
from vendors.nvidia.hardware.emulated import EmulatedCards
from vendors.rdma.driver import RdmaDriver
from vendors.rdma.nics import sysfs_nics


def surveyed(source):
    driver = NvidiaDriver(source, Nvidia().names, DriverSettings())
    driver.poll()
    return driver


def columns(topology):
    """Each dimension's groups, numbered as they first appear."""
    values = zip(*topology.shape.places, strict=True)
    numbered = ("".join(str(list(dict.fromkeys(each)).index(value)) for value in each) for each in values)
    return dict(zip(topology.shape.dimensions, numbered, strict=True))


def test_nvml_and_sysfs_give_the_topology_and_a_change_is_noticed(nvml_machine, clock):
    nvml_machine.install(*["A100-40GB"] * 8)
    nvml_machine.link({(0, 1): 2, (1, 2): 1, (4, "switch"): 12, (5, "switch"): 12, (7, "switch"): 6})
    driver = surveyed(nvml_machine.source(clock))
    topology = driver.topology()
    assert columns(topology) == {"link": "00012232", "pcie": "00112233", "numa": "00001111", "socket": "00001111"}
    assert (topology.shape.strengths[1], topology.shape.strengths[4][5:]) == (
        (250, 0, 120, 20, 10, 10, 10, 10),
        (1250, 20, 620),
    )

    nvml_machine.install(*["A100-40GB"] * 8, failed=[1])
    driver.poll()
    assert driver.topology() == topology

    nvml_machine.install(*["A100-40GB"] * 8)
    driver.poll()
    nvml_machine.link({(0, 1): 2})
    clock.now += 30
    driver.poll()
    assert columns(driver.topology())["link"] == "00123456"
    driver.close()


def test_a_dimension_that_sysfs_tells_of_some_cards_only_is_left_out(nvml_machine, clock):
    nvml_machine.install(*["T4"] * 4)
    (nvml_machine.folder / "sys/devices/system/node/node1/cpulist").write_text("\n")
    driver = surveyed(nvml_machine.source(clock))
    assert list(columns(driver.topology())) == ["pcie", "numa"]
    driver.close()


@pytest.mark.parametrize(
    ("layout", "link_groups"),
    [("8xH100-80GB", "00000000"), ("4xA30", "0011"), ("8xT4", None), ("2xT4,2xA100-40GB", "0122")],
)
def test_emulated_models_are_linked_as_real_ones_are(layout, link_groups):
    assert columns(surveyed(EmulatedCards(layout, node_name="n1")).topology()).get("link") == link_groups


def test_a_layout_with_a_gap_names_the_dimension(tmp_path):
    (tmp_path / "layout").write_text("cards: [{model: T4, pcie_switch: 0}, {model: A30}]")
    with pytest.raises(InputError, match="pcie_switch has a gap at A30; give it for all cards or none"):
        EmulatedCards(str(tmp_path / "layout"), node_name="n1")


def test_nics_are_found_in_sysfs_with_health_and_device_nodes(nvml_machine, clock):
    sysfs = nvml_machine.folder / "sys"
    nvml_machine.install(*["T4"] * 4)
    driver = RdmaDriver(lambda: sysfs_nics(sysfs), hidden={"mlx5_2"})
    with pytest.raises(DriverError, match="load the NICs' driver"):
        driver.poll()
    add_nic(sysfs, 10, switch=1, numa=1)
    down = add_nic(sysfs, 1, switch=0, numa=0, state="1: DOWN")
    add_nic(sysfs, 2, switch=0, numa=0)
    (sysfs / "class/infiniband/rxe0").mkdir()
    assert [(d.id, d.numa, d.fault) for d in driver.poll()] == [
        ("mlx5_1", 0, "no port is active: DOWN"),
        ("mlx5_10", 1, ""),
    ]

    cards = surveyed(nvml_machine.source(clock))
    assert driver.topology().place("mlx5_10") == cards.topology().shape.place(3)
    cards.close()
    handover = driver.hand_over(Tenant(as_pod(pod()), "main", [Grant("mlx5_10", Amount(1))]))
    assert handover.env == {"NCCL_IB_HCA": "=mlx5_10", "SLICEWISE_RDMA_DEVICES": "mlx5_10"}
    assert handover.device_nodes == [(f"/dev/infiniband/{name}",) * 2 for name in ("uverbs10", "umad10", "rdma_cm")]

    down.write_text("4: ACTIVE\n")
    (sysfs / "class/infiniband/mlx5_10").unlink()
    assert [each.fault for each in driver.poll()] == ["", "the kernel no longer lists it"]


KIND = Kind("NVIDIA", "T4", "", Amount(10, 15000, 1000))
A, B, C = (Device(name, KIND, numa=numa) for name, numa in (("a", 0), ("b", 1), ("c", 1)))
OWNERS = {f"{device.id}{slot}": device for device in (A, B, C) for slot in range(2)}


@pytest.mark.parametrize(
    ("chosen", "available", "included", "size", "expected", "is_aligned"),
    [
        ([C, A], "a0 a1 b0 c1", "", 2, "c1 a0", True),
        ([C], "a0 b0", "", 1, "b0", True),
        ([C], "a0 a1", "", 1, "a0", False),
        ([B, C], "a0 b0 b1 c0", "b1", 2, "b1 c0", True),
        ([B], "a0 b0 b1", "", 2, "b0 b1", True),
    ],
    ids=["their own", "same NUMA node", "the kubelet chose another", "must include", "parts of one"],
)
def test_the_preferred_ids_are_the_chosen_cards(chosen, available, included, size, expected, is_aligned):
    tokens = preferred_tokens(chosen, available.split(), included.split(), size, OWNERS)
    assert (tokens, not misalignment(chosen, tokens, OWNERS)) == (expected.split(), is_aligned)


def test_a_tree_past_its_limit_only_counts_consumers():
    consumers = {"a": [Consumer(f"ns/p{n}/uid", Amount(1), {}, {"k": "v" * 1000}) for n in range(100)]}
    text = encode_tree([(A, {})], consumers)
    [device] = json.loads(text)["sockets"][0]["numa_nodes"][0]["devices"]
    assert (len(text) < MAX_TREE_BYTES, device["consumer_count"]) == (True, 100)
