"""The node's side: what containers are handed, what is measured of them, and what their files cannot do to it."""

import asyncio
import fcntl
import os
import random
import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from deviceplugin.node.checkpoint import Checkpoint
from deviceplugin.node.usage.metrics import render
from deviceplugin.node.usage.monitor import Measurements, pids_by_container
from deviceplugin.node.usage.resizes import Resizes
from protocol.accounting.holders import Holder
from protocol.codecs.resize import Status, Target, encode_status, read_status
from protocol.errors import InputError
from protocol.objects import ContainerState, ContainerStatus, Record, Role
from tests.builders import ALLOCATED, ROOT
from tests.fake_cuda.boxes import MIB, OK, OUT_OF_MEMORY
from vendors.common.driver import OCCUPANCY_LAG_S, DriverError, Mount, Occupancy
from vendors.nvidia.limits import files
from vendors.nvidia.limits.arbiter import Calibration, Contender, arbitrate
from vendors.nvidia.limits.files import CardLimits, Command, CorePolicy, Limits
from vendors.nvidia.limits.folders import Folders

RUN, THROTTLE, PAUSE = Command


def metrics(node, legacy=False):
    shares = node.supervise()
    uses = node.driver.uses()
    text = render("n1", [Measurements([(each, uses[each.id]) for each in node.devices], shares)], legacy=legacy)
    return [sample for family in text_string_to_metric_families(text.decode()) for sample in family.samples]


def values(samples, **labels):
    return {each.name: each.value for each in samples if labels.items() <= each.labels.items()}


def running_as(box, container_id):
    state = ContainerState(running=Record())
    box.tenant.pod.status.container_statuses = [ContainerStatus("main", state, f"containerd://{container_id}")]


def test_a_share_gets_the_library_and_can_write_only_its_usage(shipped):
    box = shipped.box(3000, 5000, cores=30)
    assert box.handover.mounts == [
        Mount("/usr/local/vgpu", str(box.folder), read_only=True),
        Mount("/usr/local/vgpu/usage", f"{box.folder}/usage", read_only=False),
        Mount("/etc/ld.so.preload", f"{box.folder}/ld.so.preload", read_only=True),
    ]
    assert (box.folder / "ld.so.preload").read_text() == "/usr/local/vgpu/libvgpu.so\n"
    first, second = (device.id for device in shipped.devices)
    assert box.limits() == Limits((CardLimits(first, 3000 * MIB, 30), CardLimits(second, 5000 * MIB, 30)))


@pytest.mark.parametrize(
    ("mib", "cores", "namespace", "opts_out", "limited"),
    [
        pytest.param(40960, 100, "default", "", False, id="a whole card"),
        pytest.param(40960, 30, "default", "", True, id="all memory, but some cores"),
        pytest.param(3000, 100, "default", "", True, id="all cores, but some memory"),
        pytest.param(3000, 0, "default", "true", True, id="a tenant cannot opt out"),
        pytest.param(3000, 0, "trusted", "true", False, id="unless the operator lets it"),
        pytest.param(3000, 0, "trusted", "false", True, id="and it asks"),
    ],
)
def test_who_gets_the_library(shipped, mib, cores, namespace, opts_out, limited):
    shipped.configure(opt_out_namespaces=frozenset({"trusted"}))
    box = shipped.box(mib, cores=cores, namespace=namespace, CUDA_DISABLE_CONTROL=opts_out)
    assert (bool(box.handover.mounts), box.start().do("info")[1]) == (limited, (mib if limited else 40960) * MIB)


def test_hami_s_metrics_for_a_share_a_whole_card_and_the_host(shipped):
    share, whole = shipped.box(3000, cores=30), shipped.box(40960, cores=100, cards=[1])
    client, other = share.start(), whole.start(opened=(1,))
    client.alloc(1000), client.do("unseen", 50 * MIB), client.refuses(2000), other.alloc(7000)
    client.do("work", "kernel", 1000, 20, 1)
    whole.tenant = whole.tenant._replace(pids=frozenset({other.process.pid}))
    shipped.now_ns = lambda: share.usage().last_launch_ns + 3 * 10**9
    samples = metrics(shipped, legacy=True)

    card = shipped.devices[0].id
    assert values(samples, namespace="default", pod="p0", container="main", vdevice_index="0", device_uuid=card) == {
        "hami_vgpu_memory_used_bytes": 1300 * MIB,
        "hami_vgpu_memory_limit_bytes": 3000 * MIB,
        "hami_container_device_memory_bytes": 1350 * MIB,
        "hami_vgpu_memory_context_bytes": 300 * MIB,
        "hami_vgpu_memory_module_bytes": 50 * MIB,
        "hami_vgpu_memory_buffer_bytes": 1000 * MIB,
        "hami_container_device_utilization_ratio": 0,
        "hami_container_last_kernel_elapsed_seconds": 3,
        "slicewise_container_limited": 1,
        "slicewise_container_paused": 0,
        "slicewise_container_over_limit_total": 1,
        "slicewise_container_held_launches_total": 0,
    }
    of_whole = values(samples, pod="p1", zone="vGPU")
    assert (of_whole["hami_vgpu_memory_used_bytes"], of_whole["slicewise_container_limited"]) == (7300 * MIB, 0)
    assert values(samples, device_index="0", device_uuid=card, device_type="NVIDIA-NVIDIA A100-SXM4-40GB") == {
        "hami_host_gpu_memory_used_bytes": 1350 * MIB,
        "hami_host_gpu_utilization_ratio": 37,
        "hami_host_gpu_memory_controller_utilization_ratio": 11,
    }
    assert values(samples, nodeid="n1", deviceidx="0") == {"HostGPUMemoryUsage": 1350 * MIB, "HostCoreUtilization": 37}
    assert values(samples, podname="p0", ctrname="main", vdeviceid="0", deviceuuid=card).keys() == {
        *("vGPU_device_memory_usage_in_bytes", "vGPU_device_memory_limit_in_bytes", "Device_memory_desc_of_container"),
        *("Device_utilization_desc_of_container", "Device_last_kernel_of_container"),
    }
    assert values(samples, context=str(300 * MIB), module=str(50 * MIB), data=str(1000 * MIB), offset="0")

    client.do("work", "kernel", 50_000, 1, 1)
    assert values(metrics(shipped), pod="p0")["hami_container_device_utilization_ratio"] > 0
    client.kill()
    assert values(metrics(shipped), pod="p0")["hami_vgpu_memory_used_bytes"] == 0


def test_a_process_belongs_to_the_outermost_container_in_its_cgroup(tmp_path):
    ours, neighbour = "a" * 64, "b" * 64
    cgroups = {
        1: f"0::/../pod1.slice/cri-containerd-{ours}.scope/{neighbour}",
        2: f"4:cpu:/kubepods/{neighbour}",
        3: "0::/",
    }
    for pid, text in cgroups.items():
        (tmp_path / str(pid)).mkdir()
        (tmp_path / f"{pid}/cgroup").write_text(text)
    assert pids_by_container([1, 2, 3, 4], {ours, neighbour, ""}, tmp_path) == {ours: [1], neighbour: [2]}


@pytest.mark.parametrize(
    ("contenders", "commands"),
    [
        pytest.param([(1, True)], [RUN], id="alone"),
        pytest.param([(1, True), (1, False)], [RUN, THROTTLE], id="an idle one starts out throttled"),
        pytest.param([(1, True), (1, True)], [THROTTLE, THROTTLE], id="equals"),
        pytest.param([(0, True), (1, True)], [RUN, PAUSE], id="the lower priority yields"),
        pytest.param([(0, False), (1, True)], [RUN, RUN], id="but not to an idle one"),
        pytest.param([(0, True), (0, True), (1, False)], [THROTTLE, THROTTLE, PAUSE], id="three"),
    ],
)
def test_who_is_throttled_and_who_pauses(contenders, commands):
    assert arbitrate([Contender(priority, 40, active) for priority, active in contenders]) == list(
        zip(commands, (0, 40, 80), strict=False)
    )


@given(st.lists(st.tuples(st.integers(0, 10**10), st.integers(0, 2**64 - 1), st.integers(0, 100))), st.integers(0, 50))
def test_no_reading_lifts_a_throttle_beyond_the_number_of_busy_processes(rounds, busy_processes):
    calibration = Calibration(0, 0)
    for step_ns, measured_ns, busy_percent in rounds:
        calibration = calibration.advanced(calibration.at_ns + step_ns, measured_ns, busy_percent)
        assert 1000 // max(busy_processes, 1) <= calibration.cost_permille(busy_processes) <= 1000


def scramble(path, victim):
    generator = random.Random(1)
    data = path.read_bytes()
    path.write_bytes(data[:16] + generator.randbytes(len(data) - 16))


def take_lease(path, victim):
    signal.signal(signal.SIGIO, signal.SIG_IGN)
    file = path.open()
    fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    return file


def lock_all_and_overflow(path, victim):
    data = path.read_bytes()
    path.write_bytes(data[:16] + b"\xff" * (len(data) - 16))
    file = path.open("r+")
    fcntl.fcntl(file, fcntl.F_OFD_SETLK, files._FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
    return file


@pytest.mark.parametrize(
    "abuse",
    [
        scramble,
        take_lease,
        lock_all_and_overflow,
        pytest.param(lambda path, _: os.truncate(path, 0), id="empty"),
        pytest.param(lambda path, _: os.truncate(path, 2**40), id="huge"),
        pytest.param(lambda path, _: path.write_bytes(files.empty_usage(3)), id="other cards"),
        pytest.param(lambda path, _: path.unlink(), id="missing"),
        pytest.param(lambda path, _: (path.unlink(), os.mkfifo(path)), id="pipe"),
        pytest.param(lambda path, _: (path.unlink(), path.mkdir()), id="folder"),
        pytest.param(lambda path, victim: (path.unlink(), path.symlink_to(victim)), id="symlink"),
        pytest.param(lambda path, victim: (path.unlink(), path.hardlink_to(victim)), id="hard link"),
    ],
)
def test_no_usage_file_harms_the_monitor_or_another_path(shipped, tmp_path, abuse):
    hostile, honest = shipped.box(1000), shipped.box(1000)
    honest.start().alloc(100)
    (victim := tmp_path / "victim").write_bytes(content := files.empty_usage(1) * 2)
    held = abuse(hostile.folder / "usage", victim)
    for _ in range(2):
        samples = metrics(shipped)
        assert values(samples, pod="p1")["hami_vgpu_memory_used_bytes"] == 400 * MIB
        assert values(samples, pod="p0")["hami_vgpu_memory_limit_bytes"] == 1000 * MIB
    assert sum(path.lstat().st_size for path in hostile.folder.iterdir()) < MIB
    getattr(held, "close", list)()

    shipped.boxes.remove(hostile)
    for seconds in (0, OCCUPANCY_LAG_S):
        shipped.now_ns = lambda seconds=seconds: int(seconds * 10**9)
        shipped.supervise()
    assert (hostile.folder.exists(), victim.read_bytes()) == (False, content)


def test_a_folder_goes_only_when_its_pod_is_known_to_be_gone_and_idle(shipped):
    live, gone, forced = (shipped.box(1000) for _ in range(3))
    client = forced.start()
    (stranger := live.folder.parent / "not ours_at all").mkdir()

    def left_after(seconds, live_pods):
        shipped.now_ns = lambda: int(seconds * 10**9)
        shipped.driver.supervise(Occupancy([], live_pods))
        return [path.exists() for path in (live.folder, gone.folder, forced.folder, stranger)]

    known = frozenset({live.tenant.pod.metadata.uid})
    assert left_after(0, None) == left_after(1000, None) == left_after(1000, known) == [True] * 4
    assert left_after(1000 + OCCUPANCY_LAG_S, known) == [True, False, True, True]
    client.kill()
    assert left_after(1001 + OCCUPANCY_LAG_S, known) == [True, False, False, True]


def test_a_name_cannot_lead_out_of_the_folder(shipped):
    tenant = shipped.box(1000).tenant._replace(container="../../x")
    with pytest.raises(DriverError, match="is not a pod's UID and a container's name"):
        shipped.driver.hand_over(tenant)


def test_an_unusable_folder_is_named_at_start_up(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"cannot make .*or --limiter-dir"):
        Folders(tmp_path / "file/containers", seen_at="/x")
    monkeypatch.setattr(os, "statvfs", lambda _: os.statvfs_result((0,) * 8 + (os.ST_NOEXEC, 0)))
    with pytest.raises(InputError, match=r"mounted noexec.*another --limiter-dir"):
        Folders(tmp_path, seen_at="/x")


@pytest.fixture
def cgroups(shipped, tmp_path):
    root = tmp_path / "cgroup"
    (root / "kubepods.slice/pod.slice").mkdir(parents=True)
    (root / "cgroup.controllers").touch()
    shipped.configure(cgroup_root=root)
    return root / "kubepods.slice/pod.slice"


def test_the_driver_s_own_limit_is_set_on_each_container_s_leaf(shipped, cgroups, tmp_path):
    def calls():
        shipped.supervise()
        lines = (tmp_path / "cgroup-limits").read_text().replace(f"{cgroups}/", "").splitlines()
        (tmp_path / "cgroup-limits").write_text("")
        return lines

    (tmp_path / "cgroup-limits").touch()
    first, restarted, other = (digit * 64 for digit in "123")
    for name in (
        f"cri-containerd-{first}.scope/{restarted}",
        f"crio-conmon-{restarted}.scope",
        f"crio-{restarted}.scope/container",
        other,
    ):
        (cgroups / name).mkdir(parents=True)
    box, whole = shipped.box(3000, 99_000), shipped.box(40960, cores=100)
    assert calls() == []
    running_as(box, first), running_as(whole, other)
    assert calls() == [f"{i} cri-containerd-{first}.scope 0 {mib * MIB}" for i, mib in enumerate((3000, 40960))]
    assert calls() == []
    running_as(box, restarted)
    assert calls()[0] == f"0 crio-{restarted}.scope/container 0 {3000 * MIB}"
    shipped.configure(cgroup_root=tmp_path / "cgroup", observe_only=True)
    assert calls()[0] == f"0 crio-{restarted}.scope/container 0 {2**64 - 1}"


def test_an_older_driver_is_no_cause_for_complaint_but_a_missing_cgroup_is(shipped, cgroups, caplog):
    running_as(shipped.box(3000), "1" * 64)
    shipped.supervise(), shipped.supervise()
    assert ["check --cgroup-root" in message for message in caplog.messages] == [True]
    (cgroups / ("2" * 64)).mkdir()
    running_as(shipped.box(3000), "2" * 64)
    assert (len(shipped.supervise()), len(caplog.messages)) == (2, 1)


WORDS = st.integers(0, 2**64 - 1)
CARDS = st.builds(
    CardLimits, st.uuids().map("GPU-{}".format), WORDS, WORDS, WORDS, st.sampled_from(Command), WORDS, WORDS, WORDS
)


@given(cards=st.lists(CARDS, max_size=4), observe_only=st.booleans(), policy=st.sampled_from(CorePolicy))
def test_limits_survive_a_round_trip(tmp_path_factory, cards, observe_only, policy):
    path, limits = tmp_path_factory.getbasetemp() / "limits", Limits(tuple(cards), observe_only, policy)
    path.write_bytes(files.encode_limits(Limits(tuple(CardLimits(card.uuid, 0, 0) for card in cards))))
    files.rewrite_limits(path, limits)
    assert files.read_limits(path) == limits


def test_files_of_format_version_1_still_open(shipped):
    box = shipped.box(1)
    for name in ("limits", "usage"):
        shutil.copy(Path(ROOT, f"tests/fixtures/{name}-v1"), box.folder / name)
    assert box.limits() == Limits((CardLimits(shipped.devices[0].id, 3000 * MIB, 30),), core_policy=CorePolicy.FORCE)
    assert box.start().do("info") == [2700 * MIB, 3000 * MIB]
    assert (box.usage().held_bytes, box.usage().refusals) == (300 * MIB, 1)


def test_a_running_process_is_held_to_a_new_size_and_a_shrink_waits_for_its_use(shipped, tmp_path):
    box = shipped.box(3000)
    client, record = box.start(), box.tenant.pod
    client.do("alloc", "plain", 2000 * MIB)
    record.spec.containers[0].resources.limits["nvidia.com/gpu"] = "1"
    checkpoint, card_id = Checkpoint(tmp_path), shipped.devices[0].id
    checkpoint.record(record, "NVIDIA", [Holder("main", Role.APP, tuple(box.tenant.grants))])

    async def annotate_pod(pod, annotations, if_version):
        pod.metadata.annotations |= annotations

    view = SimpleNamespace(live_pods={record.metadata.uid: record})
    resizes = Resizes(SimpleNamespace(annotate_pod=annotate_pod), view, checkpoint, shipped.driver)

    def after_rounds():
        for _ in range(3):
            asyncio.run(resizes.run_round(shipped.devices, shipped.supervise()))
        return read_status(record).state, record.metadata.annotations[ALLOCATED].split(",")[2]

    def grant(mib):
        status = encode_status(Status(1, "", "granted", pending=Target("main", mib, 0)))
        record.metadata.annotations |= {"slicewise.io/resize-status": status, ALLOCATED: f"{card_id},NVIDIA,5000,0:;"}

    assert client.ask("alloc", "plain", 2000 * MIB)[0] == OUT_OF_MEMORY
    grant(5000)
    assert (after_rounds(), client.ask("alloc", "plain", 2000 * MIB)[0]) == (("done", "5000"), OK)
    grant(3000)
    assert (after_rounds(), client.ask("alloc", "plain", MIB)[0]) == (("granted", "5000"), OUT_OF_MEMORY)
    client.kill()
    assert after_rounds() == ("done", "3000")
