"""The API server refuses a whole slice for one device that breaks a limit."""

import re

import pytest

from deviceplugin.dra.slices import Gates, publish, slices_of
from lab.nodes import emulated_drivers
from vendors.common.driver import Occupancy
from vendors.nvidia.hardware.emulated import MODELS
from vendors.nvidia.mig.emulated import shapes_of

DNS_LABEL = re.compile("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
MIG_MODELS = [name for name in MODELS if shapes_of(name)]


def sliced(folder, layout, gates, mode=""):
    (driver,) = emulated_drivers("n1", layout, mode, state=folder / "state", dra=True)
    driver.poll()
    driver.supervise(Occupancy([], frozenset()))  # It switches idle cards to MIG.
    return slices_of(publish(driver.poll(), driver.for_claims(), gates), gates)


@pytest.mark.parametrize("gates", [Gates(), Gates(consumable_capacity=True, taints=True)], ids=["plain", "gated"])
@pytest.mark.parametrize(("model", "mode"), [*((name, "") for name in MODELS), *((name, "mig") for name in MIG_MODELS)])
def test_every_model_is_published_within_the_api_s_limits(tmp_path, model, mode, gates):
    slices = sliced(tmp_path, f"16x{model}", gates, mode)
    devices = [device for each in slices for device in each]
    assert max(map(len, slices)) <= 128
    assert len({device["name"] for device in devices}) == len(devices) >= 16
    for device in devices:
        assert DNS_LABEL.fullmatch(device["name"])
        assert len(device["attributes"]) + len(device["capacity"]) <= 32
        assert all(len(name.rpartition("/")[2]) <= 32 for name in device["attributes"])


@pytest.mark.parametrize(("has_taints", "sizes"), [(False, [128, 22]), (True, [64, 64, 32])])
def test_a_failed_card_is_withdrawn_or_tainted_in_smaller_slices(tmp_path, has_taints, sizes):
    (layout := tmp_path / "cards.yaml").write_text("cards: [{model: A30, count: 15}, {model: A30, fault: gone}]")
    slices = sliced(tmp_path, str(layout), Gates(taints=has_taints))
    assert list(map(len, slices)) == sizes
    assert sum("taints" in device for each in slices for device in each) == (10 if has_taints else 0)
