"""What one pod can bring must cost little, and leave nothing behind."""

import gc
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import settings as trying
from hypothesis import strategies as st

from placement.search.explain import refusal_messages
from protocol.errors import InputError
from protocol.objects import Pod
from protocol.text import decode_json
from scheduler.settings import SchedulerSettings
from tests.builders import as_pod, card, container, node, pod, share
from tests.unit.ledgers import SETTINGS, fitter_for, ledger_of, placed
from webhook.admission import WebhookSettings, admit

NOT_IDS = "nvidia.com/nouse-gpuuuid"


def ids(count, prefix="GPU"):
    return ",".join(f"{prefix}-{number:032}" for number in range(count))


def test_pods_share_a_fitter_unless_they_differ_in_an_annotation_that_is_read():
    settings = SchedulerSettings(SETTINGS.families)

    def fitter(raw, **annotations):
        raw["metadata"]["annotations"] = annotations
        return settings.fitter_for(as_pod(raw))

    fitter(pod(container()), **{NOT_IDS: "GPU-a"})  # Nothing is read of a pod that asks for no card.
    picky = fitter(share(1000), **{NOT_IDS: "GPU-a"})
    plain = fitter(share(1000), ip="10.0.0.1")
    assert fitter(share(1000), ip="10.0.0.2") is plain
    assert [made.shape.request.selector.not_ids for made in (picky, plain)] == [{"GPU-a"}, set()]


def test_a_pod_s_containers_share_one_set_of_ids_and_it_still_rules_cards_out():
    raw = pod(*(container(name, gpu=1, mem=1000) for name in "ab"), annotations={NOT_IDS: f"{ids(2000)},GPU-a"})
    first, second = (claim.request.selector.not_ids for claim in fitter_for(raw).demand.claims)
    assert first is second
    assert placed(ledger_of(node(card("GPU-a"), card("GPU-b"))), raw) == [[("GPU-b", 1000, 0)]] * 2


def test_long_lists_are_not_kept_once_their_pods_have_gone():
    ledger = ledger_of(node(card()))

    def come_and_go(numbers):
        for number in numbers:
            annotations = {NOT_IDS: ids(3000, f"pod{number}"), "hami.io/node-scheduler-policy": "least-waste"}
            fitter = fitter_for(share(30000, annotations=annotations))
            ledger.waste.observe(fitter.shape)
            assert not any(ledger.fits(fitter, ["n1"]))
            assert refusal_messages(ledger, fitter, ["n1"])
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before, after = come_and_go(range(6)), come_and_go(range(6, 26))
    finally:
        tracemalloc.stop()
    assert after - before < 300_000  # One such list takes 400,000 bytes.


@pytest.mark.parametrize(("key", "limit"), [(NOT_IDS, 8192), ("nvidia.com/use-gputype", 256)])
def test_a_list_past_its_limit_is_refused_by_name(key, limit):
    def listing(count):
        return share(1000, annotations={key: ",".join(map(str, range(count)))})

    assert fitter_for(listing(limit)).shape.request.selector.size == limit
    with pytest.raises(InputError, match=f"{key} lists {limit + 1} items, and the limit is {limit}"):
        admit(as_pod(listing(limit + 1)), WebhookSettings(SETTINGS.families, scheduler_name="ours"))


@pytest.mark.parametrize(
    ("key", "longest", "complaint"),
    [
        ("hami.io/gpu-scheduler-policy", ",".join(["spread"] * 32), "lists 33 items, and the limit is 32"),
        ("nvidia.com/vgpu-mode", "mps," * 64, "has 260 characters, and the limit is 256"),
    ],
    ids=["rules", "modes"],
)
def test_rules_and_modes_have_limits_too(key, longest, complaint):
    settings = WebhookSettings(SETTINGS.families, scheduler_name="ours")
    assert admit(as_pod(share(1000, annotations={key: longest})), settings).operations
    with pytest.raises(InputError, match=f"{key} {complaint}"):
        admit(as_pod(share(1000, annotations={key: f"{longest},mig"})), settings)


@trying(max_examples=30)
@given(st.text('[]{}"\\a', max_size=8), st.sampled_from([1500, 10_000]))
def test_a_pod_is_read_at_any_depth_that_the_api_server_takes(name, depth):
    quoted = json.dumps(name)
    fields = f"{{{quoted}:" * depth + "1" + "}" * depth
    text = f'{{"metadata":{{"uid":{quoted},"managedFields":[{fields}],"name":{quoted}}},"spec":{{"nodeName":"n1"}}}}'
    read = decode_json(text, Pod, what="it")
    assert (read.metadata.uid, read.metadata.name, read.spec.node_name) == (name, name, "n1")
