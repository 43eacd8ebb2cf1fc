"""Which container runtime the node has, by the node's object, and what that runtime says of its own settings."""

import asyncio
import logging
from dataclasses import replace
from pathlib import Path

import grpc
import msgspec

from deviceplugin import kubelet_pb2 as pb
from deviceplugin.node import rpc
from deviceplugin.node.timings import DEFAULT_TIMINGS, Timings
from vendors.common.runtime import Runtime, parse_runtime

log = logging.getLogger(__name__)

_VERSION = rpc.Method("runtime.v1.RuntimeService", "Version", pb.Empty, pb.RuntimeVersion)
_STATUS = rpc.Method("runtime.v1.RuntimeService", "Status", pb.RuntimeStatusRequest, pb.RuntimeStatus)


class _ContainerdConfig(msgspec.Struct):
    has_cdi_on: bool | None = msgspec.field(default=None, name="enableCDI")
    cdi_folders: tuple[str, ...] | None = msgspec.field(default=None, name="cdiSpecDirs")


class RuntimeWatch:
    """It asks the running program, since a config file may be another's, have imports, or await a restart."""

    def __init__(self, socket: Path | None, *, timings: Timings = DEFAULT_TIMINGS) -> None:
        self._socket = socket
        self._timings = timings
        self._answer = Runtime()
        self._stated = Runtime()
        self._problem = ""

    def runtime(self, of_node: str) -> Runtime:
        """`of_node` is the node's containerRuntimeVersion. A socket that says otherwise is some other runtime's."""
        name, _, version = of_node.partition("://")
        stated = parse_runtime(name, version)
        if not stated.version and stated.name == self._stated.name:
            stated = self._stated  # While the runtime restarts, the kubelet gives its version as "Unknown".
        self._stated = stated
        is_same_runtime = self._answer.name == stated.name and self._answer.version == stated.version
        return self._answer if is_same_runtime or not of_node else stated

    async def run(self) -> None:
        while self._socket:
            await asyncio.sleep(self._timings.runtime_round_s)
            await self.ask()

    async def ask(self) -> None:
        """While the runtime is away, as when it restarts, its last answer stands."""
        if self._socket is None:
            return
        timeout_s = self._timings.runtime_timeout_s
        try:
            version = await _VERSION.call(self._socket, pb.Empty(), timeout_s=timeout_s)
            status = await _STATUS.call(self._socket, pb.RuntimeStatusRequest(verbose=True), timeout_s=timeout_s)
            config = msgspec.json.decode(status.info.get("config", "{}"), type=_ContainerdConfig)
        except (grpc.aio.AioRpcError, msgspec.DecodeError) as error:
            problem = rpc.problem_of(error)
            if problem != self._problem:
                log.info("cannot ask the container runtime at %s: %s", self._socket, problem)
            self._problem = problem
            return
        runtime = parse_runtime(version.runtime_name, version.runtime_version)
        self._answer = replace(runtime, has_cdi_on=config.has_cdi_on, cdi_folders=config.cdi_folders or ())
        self._problem = ""
