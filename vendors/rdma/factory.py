"""From the node agent's flags to the driver for RDMA NICs."""

from argparse import Namespace
from functools import partial

from vendors.common.node import DriverFactory, NodeSetup
from vendors.rdma.driver import RdmaDriver
from vendors.rdma.nics import MODELS, emulated_nics, sysfs_nics


def _is_present(node: NodeSetup, args: Namespace) -> bool:
    """Only on request: another plugin may serve the node's NICs."""
    return bool(args.rdma)


def _build(node: NodeSetup, args: Namespace) -> RdmaDriver:
    if node.emulates(MODELS):
        return RdmaDriver(partial(emulated_nics, node.layout, other_models=node.all_models), hidden=node.hidden)
    return RdmaDriver(partial(sysfs_nics, node.sysfs), hidden=node.hidden)


FACTORY = DriverFactory(build=_build, is_present=_is_present, emulated_models=tuple(MODELS), is_accessory=True)
