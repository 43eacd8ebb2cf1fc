from collections.abc import Sequence

from deviceplugin.kubelet.allocator import Allocator
from deviceplugin.node.checkpoint import Checkpoint
from deviceplugin.node.reports.device_reporter import DeviceReporter, log
from deviceplugin.node.view import NodeView
from kube.api import Api
from protocol.family import Names

__all__ = ["Surveyor", "log"]


class Surveyor(DeviceReporter):
    def __init__(
        self, api: Api, view: NodeView, allocator: Allocator, checkpoint: Checkpoint, families: Sequence[Names]
    ) -> None:
        # One that only publishes may be given no allocator.
        super().__init__(api, view, checkpoint, families, before_round=lambda: allocator.tidy())
