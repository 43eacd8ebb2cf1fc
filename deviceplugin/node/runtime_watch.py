"""Which container runtime the node has, by the node's object, and what that runtime says of its own settings."""

import asyncio
import logging
from dataclasses import replace
from pathlib import Path

import grpc
import msgspec

from deviceplugin import kubelet_pb2 as pb
from deviceplugin.node import rpc
from vendors.common.runtime import Runtime, parse_runtime

log = logging.getLogger(__name__)

_VERSION = rpc.Method("runtime.v1.RuntimeService", "Version", pb.Empty, pb.RuntimeVersion)
_STATUS = rpc.Method("runtime.v1.RuntimeService", "Status", pb.RuntimeStatusRequest, pb.RuntimeStatus)

_ROUND_S = 5.0
_TIMEOUT_S = 3.0


class _ContainerdConfig(msgspec.Struct):
    has_cdi_on: bool | None = msgspec.field(default=None, name="enableCDI")
    cdi_folders: tuple[str, ...] | None = msgspec.field(default=None, name="cdiSpecDirs")


class RuntimeWatch:
    """It asks the running program, since a config file may be another's, have imports, or await a restart."""

    def __init__(self, socket: Path | None) -> None:
        self._socket = socket
        self._answer = Runtime()
        self._stated = Runtime()
        self._problem = ""

    def runtime(self, of_node: str) -> Runtime:
        """`of_node` is the node's containerRuntimeVersion. A socket that says otherwise is some other runtime's."""
        name, _, version = of_node.partition("://")
        stated, answer = parse_runtime(name, version), self._answer
        if not stated.version and stated.name == self._stated.name:
            stated = self._stated  # While the runtime restarts, the kubelet gives its version as "Unknown".
        self._stated = stated
        return answer if not of_node or (answer.name, answer.version) == (stated.name, stated.version) else stated

    async def run(self) -> None:
        while self._socket:
            await asyncio.sleep(_ROUND_S)
            await self.ask()

    async def ask(self) -> None:
        """While the runtime is away, as when it restarts, its last answer stands."""
        if self._socket is None:
            return
        try:
            version = await _VERSION.call(self._socket, pb.Empty(), timeout_s=_TIMEOUT_S)
            status = await _STATUS.call(self._socket, pb.RuntimeStatusRequest(verbose=True), timeout_s=_TIMEOUT_S)
            config = msgspec.json.decode(status.info.get("config", "{}"), type=_ContainerdConfig)
        except (grpc.aio.AioRpcError, msgspec.DecodeError) as error:
            problem = str(error.details() if isinstance(error, grpc.aio.AioRpcError) else error)
            if problem != self._problem:
                log.info("cannot ask the container runtime at %s: %s", self._socket, problem)
            self._problem = problem
            return
        runtime = parse_runtime(version.runtime_name, version.runtime_version)
        self._answer = replace(runtime, has_cdi_on=config.has_cdi_on, cdi_folders=config.cdi_folders or ())
        self._problem = ""
