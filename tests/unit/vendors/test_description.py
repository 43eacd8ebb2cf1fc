"""What a description and the optional hooks say beyond the contract."""

import json
import subprocess
import sys
from argparse import Namespace
from dataclasses import replace

import jsonpatch
import pytest

from charts.write_vendors import OUTPUT, vendors_json
from placement.state.inventory import read_inventory
from protocol.codecs.register import Register, encode_register
from protocol.devices import Amount, Device, Kind, Offer
from protocol.errors import InputError
from protocol.family import PodCompletion, by_name
from protocol.refusals import Reason
from tests.builders import LOCK, ROOT, as_node, as_pod, card, container, node, pod
from tests.unit.vendors.made_up import COUNTED, PLAIN, SHARED
from vendors.catalog import VENDORS
from vendors.common.description import DescribedFamily
from vendors.common.vendor import joined
from webhook.admission import WebhookSettings, admit


def request_of(description, limits):
    [(only, _)] = as_pod(pod(container(limits=limits))).containers()
    return DescribedFamily(description).request(only, {})


def inventory_of(family, **fields):
    return read_inventory(as_node(node(**fields)), by_name(family))


@pytest.mark.parametrize(
    ("description", "more", "offer"),
    [
        pytest.param(SHARED, {}, Offer(Amount(1, 8192, 1000), needs_idle=True), id="no amounts ask for all"),
        pytest.param(SHARED, {SHARED.cores.resource: "0"}, Offer(Amount(1, 8192, 0)), id="0 cores are not the default"),
        pytest.param(COUNTED, {}, Offer(Amount(1, 0, 0)), id="a count alone takes a slot"),
        pytest.param(PLAIN, {}, Offer(Amount(1, 8192, 1000), needs_idle=True), id="whole devices"),
    ],
)
def test_what_a_request_costs(description, more, offer):
    kind = Kind(description.word, f"big-{description.word.upper()}", "", Amount(4, 8192, 1000))
    request = request_of(description, {description.count: "1", **more})
    assert DescribedFamily(description).offers(kind, request) == (offer,)


def test_a_model_without_the_family_s_word_is_not_offered():
    kind = Kind(SHARED.word, "Other", "", Amount(4, 8192, 1000))
    assert DescribedFamily(SHARED).offers(kind, request_of(SHARED, {SHARED.count: "1"})).reason is Reason.CARD_TYPE


@pytest.mark.parametrize(("resource", "value", "most"), [("cores", "101", 100), ("memory", "1Gi", 3906)])
def test_an_amount_that_no_device_has_is_refused_with_the_limit(resource, value, most):
    with pytest.raises(InputError, match=f"shared.example/{resource} .* between 0 and {most}"):
        request_of(SHARED, {SHARED.count: "1", f"shared.example/{resource}": value})


def test_a_share_without_a_count_gets_a_warning():
    raw = pod(container(limits={SHARED.memory.resource: "4"}))
    admission = admit(as_pod(raw), WebhookSettings(by_name(DescribedFamily(SHARED))))
    assert admission.operations == []
    assert admission.warnings == ["container main: it gets no device, because shared.example/card is missing or 0"]


@pytest.mark.parametrize(("description", "lock"), [(SHARED, LOCK), (PLAIN, "")], ids=["a lock", "none"])
def test_a_bind_takes_the_described_lock(description, lock):
    assert DescribedFamily(description).handoff([]).lock == lock


def test_devices_come_from_a_text_register():
    annotations = {SHARED.devices.annotation: "a,4,8192,100,Shared-1,0,true:b,4,8192,100,Shared-1,1,false:"}
    inventory = inventory_of(DescribedFamily(SHARED), annotations=annotations, allocatable={SHARED.count: "8"})
    assert [(device.id, device.numa, device.healthy) for device in inventory.devices] == [
        ("a", 0, True),
        ("b", 1, False),
    ]
    assert inventory.closed == {}


def test_devices_come_from_the_capacity_up_to_the_limit():
    family = DescribedFamily(replace(PLAIN, devices=replace(PLAIN.devices, slots=10)))
    devices = inventory_of(family, allocatable={PLAIN.count: "20"}).devices
    assert [(device.id, device.kind.capacity.slots) for device in devices] == [("n1-plain-0", 10), ("n1-plain-1", 10)]
    refusal = inventory_of(family, allocatable={PLAIN.count: "1290"}).closed[PLAIN.word]
    assert "plain.example/card cannot be used: it stands for 129 devices, and the limit is 128" in refusal.detail


def test_a_plugin_with_no_handshake_is_not_asked_whether_it_lives():
    annotations = {COUNTED.devices.annotation: json.dumps([card(type="Counted")])}
    raw = as_node(node(annotations=annotations, allocatable={COUNTED.count: "10"}))
    assert read_inventory(raw, by_name(DescribedFamily(COUNTED)), is_alive=lambda *_: False).closed == {}


@pytest.mark.parametrize(
    ("written", "kept"), [({"NetworkID": 3, "AIC": "b1"}, {"NetworkID": 3, "AIC": "b1"}), (None, {}), ([1], {})]
)
def test_a_register_s_custom_info_is_kept(written, kept):
    family, key = DescribedFamily(COUNTED), COUNTED.devices.annotation
    [device] = inventory_of(family, annotations={key: json.dumps([card(custominfo=written)])}).devices
    assert device.custom_info == kept
    assert inventory_of(family, annotations={key: encode_register([device])}).devices == (device,)


class OwnFormat(DescribedFamily):
    def read_devices(self, node):
        ids = node.metadata.annotations[self.names.register].split()
        kind = Kind(self.names.family, "Counted", "", Amount(slots=1))
        return Register(tuple(Device(device_id, kind) for device_id in ids), answers_handshake=False)


def test_a_family_can_read_a_register_of_its_own_format():
    annotations = {COUNTED.devices.annotation: "left right"}
    inventory = inventory_of(OwnFormat(COUNTED), annotations=annotations, allocatable={COUNTED.count: "2"})
    assert ([device.id for device in inventory.devices], inventory.closed) == (["left", "right"], {})


class Rounding(DescribedFamily):
    """Gives each container 16 units, unless the pod wants its own sizes."""

    def complete_pod(self, pod):
        if "shared.example/exact" in pod.metadata.annotations:
            return PodCompletion()
        rounded = {own.name: {SHARED.memory.resource: 16} for own, _ in pod.containers()}
        return PodCompletion({"shared.example/rounded": "true"}, rounded, warnings=["rounded up"])


@pytest.mark.parametrize("annotations", [None, {"team": "ml"}], ids=["no annotations", "some"])
def test_a_family_completes_equal_containers_by_each_pod_s_annotations(annotations):
    settings = WebhookSettings(by_name(Rounding(SHARED)))

    def admitted(annotations, limits):
        raw = pod(container(limits=limits), annotations=annotations)
        if annotations is None:
            del raw["metadata"]["annotations"]
        record = as_pod(raw)
        admission = admit(record, settings)
        patched = jsonpatch.apply_patch(raw, admission.operations)
        assert settings.demand_of(record) == settings.demand_of(as_pod(patched))
        memory = patched["spec"]["containers"][0]["resources"].get("limits", {}).get(SHARED.memory.resource)
        return patched["metadata"].get("annotations"), memory, admission.warnings

    limits, exact = {SHARED.count: "1", SHARED.memory.resource: "9"}, {"shared.example/exact": "true"}
    rounded = {**(annotations or {}), "shared.example/rounded": "true"}
    assert admitted(annotations, limits) == (rounded, "16", ["rounded up"])
    assert admitted(exact, limits) == (exact, "9", [])
    assert admitted(annotations, {}) == (annotations, None, [])


def test_two_families_cannot_share_a_resource():
    args = Namespace(cambricon_mlu_memory="nvidia.com/gpumem")
    with pytest.raises(InputError, match=r"'nvidia\.com/gpumem' already has a meaning, so MLU cannot use it"):
        joined([vendor.family(args) for vendor in VENDORS], {})


def test_the_catalog_loads_no_driver_and_no_reader_of_files():
    program = "import sys, vendors.catalog; vendors.catalog.all_families(); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, check=True)
    loaded = done.stdout.split()
    assert "vendors.rdma.vendor" in loaded
    assert {"vendors.common.driver", "vendors.common.userfile", "pynvml", "numpy"}.isdisjoint(loaded)


def test_the_chart_s_lists_are_current():
    assert OUTPUT.read_text() == vendors_json(), "run `python -m charts.write_vendors`"
