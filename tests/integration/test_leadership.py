"""With a Lease that the test holds in kube-scheduler's place. The real kubelet's tier has a real fail-over."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.release import NAME, NAMESPACE
from tests.builders import LOCK, share
from tests.cluster import eventually, samples
from tests.proxy import FaultyProxy, Lasting


class Lease:
    def __init__(self, rig):
        self.rig = rig
        self.path = f"/apis/coordination.k8s.io/v1/namespaces/{rig.space.name}/leases"
        rig.space.api.post(self.path, {"metadata": {"name": "lead"}})
        here = f"--namespace={rig.space.name}"
        rig.plane.kubectl("create", "role", "lead", here, "--verb=list,watch", "--resource=leases")
        rig.plane.kubectl(
            "create", "rolebinding", "lead", here, "--role=lead", f"--serviceaccount={NAMESPACE}:{NAME}-scheduler"
        )

    def start_replica(self, **options):
        flags = f"--leader-elect-resource-namespace={self.rig.space.name} --leader-elect-resource-name=lead"
        self.rig.start_scheduler("--leader-elect", "--leader-elect-identity=pod-a", *flags.split(), **options)

    def give_to(self, holder, *, seconds=600):
        self.rig.space.api.patch(
            f"{self.path}/lead", {"spec": {"holderIdentity": holder, "leaseDurationSeconds": seconds}}
        )

    def wait_for(self, *, leading):
        eventually(lambda: samples(self.rig.metrics, "slicewise_leader") == [leading])


@pytest.fixture
def lease(rig):
    return Lease(rig)


def test_a_follower_serves_the_webhook_but_places_nothing_and_exports_no_ledger(rig, lease):
    name = rig.add_node()
    lease.give_to("pod-ab_1234")
    lease.start_replica()
    created = rig.unscheduled(share(1000))
    assert rig.filter(created, name)["Error"] == rig.bind(created, name) == "this replica is not the leader"
    review = {"apiVersion": "admission.k8s.io/v1", "request": {"uid": "u", "object": share(1000)}}
    assert rig.extender.post("/webhook", review)["response"]["patchType"] == "JSONPatch"
    assert samples(rig.metrics, "hami_gpu_memory_limit_bytes") == []

    lease.give_to("pod-a_1234")
    lease.wait_for(leading=True)
    assert (rig.bind(created, name), rig.used_mib(name)) == ("", 1000)


def test_leadership_ends_when_the_lease_is_not_renewed(lease):
    lease.start_replica()
    lease.give_to("pod-a_1", seconds=3)
    lease.wait_for(leading=True)
    lease.wait_for(leading=False)


def test_a_deposed_leader_binds_nothing_that_was_in_its_queue(rig, space, lease):
    name = rig.add_node()
    lease.give_to("pod-a_1")
    lease.start_replica()
    lease.wait_for(leading=True)
    rig.place(share(1000, name="first"), name)
    with ThreadPoolExecutor() as pool:
        queued = pool.submit(rig.bind, rig.unscheduled(share(5000)), name)
        eventually(lambda: rig.used_mib(name) == 6000)
        lease.give_to("pod-b_1")
        lease.wait_for(leading=False)
        space.annotate_node(name, {LOCK: None})
        assert queued.result() == "this replica is not the leader"
    assert ("nodeName" in space.get("p")["spec"], space.node_annotation(name, LOCK)) == (False, None)


def test_a_new_term_fences_and_lists_before_it_places(rig, space, plane, lease):
    name = rig.add_node()
    with FaultyProxy(plane) as proxy:
        lease.give_to("pod-b_1")
        lease.start_replica(kubeconfig=proxy.kubeconfig(rig.release.scheduler_token))
        proxy.lagging.add("/api/v1/pods")  # From here on, only a list shows what the other leader does.
        space.bind_by_hand(share(20000, name="old"), name, "GPU-a,NVIDIA,20000,0:;")
        half_bound = rig.unscheduled(share(1000, name="half-bound"))
        space.annotate_node(name, {LOCK: f"2025-03-01T10:00:00Z,{space.name},half-bound"})

        lease.give_to("pod-a_1")
        created = rig.unscheduled(share(10000))
        answer = eventually(lambda: not (answer := rig.filter(created, name))["Error"] and answer)
        assert "4000 MiB free" in answer["FailedNodes"][name]
        late = {"metadata": half_bound["metadata"], "target": {"name": name}}
        assert "Precondition failed" in space.refusal(
            lambda: space.writer.post(f"{space.pods}/half-bound/binding", late)
        )


@pytest.mark.parametrize("status", [403, 500])
def test_a_pod_that_cannot_be_fenced_closes_only_its_own_node(rig, space, plane, status):
    stuck, other = rig.add_node(), rig.add_node()
    rig.unscheduled(share(1000, name="half-bound"))
    space.annotate_node(stuck, {LOCK: f"2025-03-01T10:00:00Z,{space.name},half-bound"})
    with FaultyProxy(plane) as proxy:
        proxy.faults = Lasting({"/half-bound": status})
        name = rig.start_scheduler(kubeconfig=proxy.kubeconfig(rig.release.scheduler_token))
        rig.place(share(1000), other)
        assert f"node {stuck} stays closed" in plane.processes.log(name)
        assert "half-bound is not settled" in rig.bind(rig.unscheduled(share(1000, name="next")), stuck)


def test_a_leader_that_is_cut_off_has_its_kube_scheduler_stopped_and_stays_alive(rig, space, plane, lease):
    with FaultyProxy(plane) as proxy:
        timings = {"stale_after_s": 0.5}
        lease.start_replica(kubeconfig=proxy.kubeconfig(rig.release.scheduler_token), timings=timings)
        lease.give_to("pod-a_1", seconds=3)
        lease.wait_for(leading=True)
        proxy.down = True
        assert "the Lease is ours" in eventually(lambda: space.refusal(lambda: rig.metrics.get("/healthz")))
        assert (rig.metrics.get("/livez"), rig.metrics.get("/readyz/webhook")) == ("ok", "ok")
        proxy.down = False
        eventually(lambda: rig.metrics.get("/healthz"))
