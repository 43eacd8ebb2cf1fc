import asyncio
import json
import signal

import pytest

from kube.api import Api
from lab.errors import LabError
from slicewise.cli.commands.cleanup import _remove_annotations
from slicewise.cli.entry import build_parser
from slicewise.cluster.view import empty_cluster
from tests.builders import LOCK, REGISTER, share, slices
from tests.cluster import eventually
from tests.forks import output_of


def test_cleanup_removes_what_is_ours_and_nothing_that_a_live_pod_uses(rig, space, plane, tmp_path):
    [node], theirs = rig.start_nodes(""), rig.add_node(annotations={"slicewise.io/node-device-tree": "{}"})
    flags = ["--emulate=2xA30", "--card-modes=0=mig", "--device-list-strategy=envvar,cdi-cri", f"--cdi-dir={tmp_path}"]
    plugin, state = rig.start_plugin(node, *flags), plane.folder / node / "slicewise"
    rig.wait_for_cards(node)
    shared = {"annotations": {"nvidia.com/vgpu-mode": "hami-core"}}
    for name in ("stays", "goes"):
        for raw in (share(1000, name=name, **shared), slices("1g.6gb", name=f"slice-{name}")):
            raw["spec"]["nodeSelector"] = {"kubernetes.io/hostname": node}
            space.running(space.create(raw)["metadata"]["name"])

    def cleanup(*more):
        own = [f"--node-name={node}", f"--kubelet-dir={state.parent}", *flags] if "everywhere" not in more else []
        more_flags = (flag for flag in more if flag != "everywhere")
        return output_of("cleanup", f"--kubeconfig={plane.kubeconfig}", *own, *more_flags)

    def annotated(name):
        return {key for key in space.node(name)["metadata"]["annotations"] if "kubernetes.io/" not in key}

    def on_host():
        by_card = json.loads((state / "emulated-mig.json").read_text())[1]
        return (
            sum(map(len, by_card.values())),
            [each.name[:36] for each in (state / "containers").iterdir()],
            len(list(tmp_path.iterdir())),
        )

    with pytest.raises(LabError, match="our plugin still runs there"):
        cleanup()
    plane.processes.stop(plugin, signal.SIGTERM)
    for name in ("goes", "slice-goes"):
        space.delete(name)
    before = on_host()
    assert (cleanup("--dry-run").count("would remove"), on_host()) == (3, before)
    cleanup()
    assert on_host() == (1, [space.get("stays")["metadata"]["uid"]], 1)
    assert annotated(node) == set()

    space.clear()
    cleanup()
    assert ([each for each in state.rglob("*") if each.is_file()], list(tmp_path.iterdir())) == ([], [])
    space.annotate_node(theirs, {LOCK: "2025-03-01T10:00:00Z"})
    cleanup("everywhere")
    assert annotated(theirs) - {"hami.io/node-handshake"} == {REGISTER}
    eventually(lambda: cleanup("everywhere") == "nothing to remove\n")


def test_a_node_that_changes_meanwhile_is_judged_anew_and_keeps_a_new_lock(rig, plane):
    name, args = rig.add_node(), build_parser().parse_args(["cleanup"])
    lock = "2026-01-01T00:00:00Z,default,newcomer"

    async def clean():
        async with Api.connect(str(plane.kubeconfig)) as api:
            await api.annotate_node(name, {"slicewise.io/node-x": "old", "hami.io/node-nvidia-register": None})
            await (cluster := empty_cluster(args)).load(api)
            await api.annotate_node(name, {"slicewise.io/node-y": "new", "hami.io/mutex.lock": lock})
            return await _remove_annotations(args, api, cluster, name, {})

    assert asyncio.run(clean()) == ["slicewise.io/node-x", "slicewise.io/node-y"]
    assert [rig.space.node_annotation(name, key) for key in ("slicewise.io/node-x", "hami.io/mutex.lock")] == [
        None,
        lock,
    ]
