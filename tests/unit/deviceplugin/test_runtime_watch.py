"""Whose word on the runtime counts. tests/e2e asks a real containerd; this one says what that cannot be made to."""

import asyncio

from deviceplugin import kubelet_pb2 as pb
from deviceplugin.node import rpc
from deviceplugin.node import runtime_watch as watch
from deviceplugin.node.runtime_watch import RuntimeWatch
from vendors.common.runtime import Runtime


def test_an_answer_outlasts_a_restart_and_counts_only_for_the_node_s_own_runtime(tmp_path_factory):
    socket = tmp_path_factory.mktemp("cri") / "cri.sock"
    runtime = watch.RuntimeWatch(socket)

    async def version(request, context):
        return pb.RuntimeVersion(runtime_name="containerd", runtime_version="v1.7.24")

    async def status(request, context):
        return pb.RuntimeStatus(info={"config": '{"enableCDI": true, "cdiSpecDirs": ["/run/cdi"]}'})

    async def ask_twice():
        server = await rpc.start_server(socket, watch._VERSION.answered_by(version), watch._STATUS.answered_by(status))
        await runtime.ask()
        await server.stop(None)
        await runtime.ask()

    asyncio.run(ask_twice())
    assert runtime.runtime("containerd://1.7.24") == Runtime("containerd", (1, 7, 24), True, ("/run/cdi",))
    assert runtime.runtime("containerd://1.7.27-k3s1") == Runtime("containerd", (1, 7, 27))


def test_a_runtime_that_restarts_is_not_taken_for_an_unknown_one():
    watch = RuntimeWatch(None)
    versions = [watch.runtime(f"containerd://{stated}").version for stated in ("1.6.20", "Unknown", "2.0.4")]
    assert versions == [(1, 6, 20), (1, 6, 20), (2, 0, 4)]
