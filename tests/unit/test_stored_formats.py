"""What a release has stored must open whole in every later one."""

import json
import shutil

import msgspec
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from deviceplugin.node.checkpoint import Checkpoint
from protocol import keys
from protocol.codecs.activity import encode_activity, read_activity
from protocol.codecs.migration import MIGRATION, encode_migration, read_migration
from protocol.codecs.moves import decode_moves, encode_moves
from protocol.codecs.nomination import read_nomination
from protocol.codecs.pod_use import used_memory
from protocol.codecs.register import decode_register, encode_text_register
from protocol.codecs.reports import Disagreements, decode_disagreements
from protocol.codecs.resize import read_status
from protocol.codecs.usage import decode_head, decode_part, encode_head, encode_period
from protocol.devices import Amount, Grant, mask_of
from protocol.dra.booking import Granted, booking_config, read_granted
from protocol.dra.names import DRIVER
from protocol.dra.objects import ResourceClaim
from protocol.objects import ConfigMap, Metadata, Node, Pod, PodSpec
from protocol.queues.tickets import encode_ticket, read_ticket
from slicewise.cluster.report import describe_cluster
from slicewise.cluster.view import Cluster
from tests.builders import REGISTER, ROOT
from tests.unit.ledgers import SETTINGS

FIXTURES = ROOT / "tests/fixtures"
STORED = yaml.safe_load((FIXTURES / "annotations-v1.yaml").read_text())
NODES = {each["metadata"]["name"]: msgspec.convert(each, Node) for each in STORED["nodes"]}
PODS = {each["metadata"]["name"]: msgspec.convert(each, Pod) for each in STORED["pods"]}


@pytest.fixture
def cluster():
    made = Cluster(SETTINGS)
    for node in NODES.values():
        made.put_node(node)
    for pod in PODS.values():
        made.put_pod(pod)
    return made


def test_the_ledger_is_rebuilt_from_version_1(cluster):
    nodes = describe_cluster(cluster)["nodes"]
    fields = "pods", "booked_memory_mib", "used_memory_mib", "foreign_memory_mib"
    assert [[card[field] for field in fields] for node in nodes for card in node["devices"]] == [
        [["team/train"], 14000, 0, 0],
        [["team/train"], 14000, 0, 512],
        [["team/train"], 0, None, 0],
        [[], 0, None, 0],
        [[], 0, 0, 0],
        [["team/smlu"], 2048, 0, 0],
        [["team/slice"], 5952, 0, 0],
    ]
    assert nodes[2]["devices"][0]["slices"] == [
        {"profile": "1g.6gb", "start": 0, "state": "inUse", "pod": "team/slice"}
    ]
    assert [node["problems"] for node in nodes] == [[]] * 3
    gpus, mlus, sliced = (cluster.ledger.nodes[name].inventory for name in ("gpus", "mlus", "sliced"))
    assert [each.shape.strengths[0][1] for each in (gpus.topologies["NVIDIA"], mlus.topologies["MLU"])] == [450, 200]
    assert (gpus.topologies["RDMA"].place("mlx5_1")["socket"], gpus.associated) == ("1", {"rdma/hca": {"0": 1}})
    assert [each.profile for each in (*mlus.instances, *sliced.instances)] == ["20c.2048m", "1g.6gb"]


def test_the_records_of_version_1_open(tmp_path):
    nomination, resize = read_nomination(PODS["urgent"]), read_status(PODS["train"])
    assert (list(nomination.loads.values()), nomination.victims[0].name) == ([Amount(1, 20000)], "train")
    assert (resize.state, resize.request) == ("done", PODS["train"].metadata.annotations[keys.RESIZE])
    said = decode_disagreements(NODES["gpus"].metadata.annotations[keys.DISAGREEMENTS])
    assert said == Disagreements(1, ["default/x"], ["default/y"])

    shutil.copy(FIXTURES / "checkpoint-replies-v1.json", tmp_path / "checkpoint.json")
    [answer] = Checkpoint(tmp_path).answers(PODS["train"].metadata.uid, "NVIDIA")
    assert (len(answer.tokens), answer.reply.env["CUDA_DEVICE_SM_LIMIT"], len(answer.reply.mounts)) == (2, "10", 3)


def test_the_later_annotations_of_version_1_open():
    metadata = Metadata(annotations=STORED["later"])
    assert used_memory(Pod(metadata)) == {"GPU-a": 1200}
    assert encode_activity(read_activity(Pod(metadata))) == STORED["later"][keys.ACTIVITY]
    ticket = read_ticket(Pod(metadata, PodSpec(node_name="gpus")))
    assert (ticket.queue, ticket.is_protected, ticket.is_issued) == ("research/vision", True, True)
    assert encode_ticket(ticket) == STORED["later"][keys.QUEUE_RECORD]
    migration = read_migration(Node(metadata))
    assert (migration.daemon_set, migration.labels_before) == ("gpu-operator/plugin", {"slicewise.io/plugin": None})
    assert encode_migration(migration) == STORED["later"][MIGRATION]


def test_the_totals_of_usage_and_a_plan_of_moves_open_whole():
    stored = yaml.safe_load((FIXTURES / "config-maps-v1.yaml").read_text())
    assert encode_head(decode_head(stored["slicewise-usage"])) == stored["slicewise-usage"]
    assert encode_period(*decode_part(stored["slicewise-usage-1"]).popitem()) == stored["slicewise-usage-1"]
    moves = decode_moves(ConfigMap(data=stored["slicewise-moves"]))
    assert encode_moves(plan=moves.plan, progress=moves.progress) == stored["slicewise-moves"]


def test_a_booking_and_a_prepared_claim_of_version_1_open(tmp_path):
    raw = yaml.safe_load((FIXTURES / "claim-v1.yaml").read_text())
    claim = msgspec.convert(raw, ResourceClaim)
    granted = read_granted(claim)
    assert [each.grant for each in granted] == [
        Grant("GPU-a", Amount(1, 4096, 300)),
        Grant("GPU-b", Amount(1, 4864, 140, mask_of(3, 1)), "1g.5gb"),
    ]
    assert (
        json.loads(json.dumps([booking_config("uid-c", granted)])) == raw["status"]["allocation"]["devices"]["config"]
    )

    shutil.copy(FIXTURES / "checkpoint-claims-v1.json", tmp_path / "checkpoint.json")
    assert Checkpoint(tmp_path).claims()["uid-c"].grants == [each.grant for each in granted]


@given(
    st.builds(Amount, st.just(1), st.integers(0, 2**31 - 1), st.sampled_from(range(0, 1001, 10)), st.just(0)),
    st.none() | st.tuples(st.integers(0, 7), st.integers(1, 8), st.booleans()),
)
def test_a_booking_keeps_its_grant(cost, place):
    grant = Grant("GPU-a", cost)
    if place:
        grant = Grant("GPU-a", cost._replace(mask=mask_of(*place[:2], exclusive=place[2])), "1g.5gb")
    results = [{"request": "gpu", "driver": DRIVER, "pool": "n1", "device": "gpu-0"}]
    devices = {"results": results, "config": [booking_config("uid-c", (Granted.of("gpu", grant),))]}
    stored = json.dumps({"metadata": {"uid": "uid-c"}, "status": {"allocation": {"devices": devices}}})
    assert [each.grant for each in read_granted(msgspec.json.decode(stored, type=ResourceClaim))] == [grant]


def test_each_of_our_annotations_has_a_sample():
    sampled = {key for each in (*NODES.values(), *PODS.values()) for key in each.metadata.annotations}
    shared = {value for value in vars(keys).values() if isinstance(value, str) and value.startswith("slicewise.io/")}
    assert shared - sampled - STORED["later"].keys() == {
        keys.DEVICE_AFFINITY,
        keys.MOVABLE,
        keys.NUMA_ALIGNMENT,
        keys.RETRY,
    }  # These are plain words.


def test_the_text_register_has_the_seven_fields_of_hami_up_to_v2_7():
    for name, rest in (("gpus", "10,24576,100,NVIDIA A30,0,true"), ("sliced", "4,24576,100,NVIDIA A30,0,false")):
        stored = NODES[name].metadata.annotations[REGISTER]
        text = encode_text_register(decode_register(stored, family="NVIDIA").devices)
        assert text == "".join(f"{card['id']},{rest}:" for card in json.loads(stored))
