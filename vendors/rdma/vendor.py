"""RDMA NICs, as the catalog lists them."""

from protocol.text import parse_bool
from vendors.common.flags import Groups, option
from vendors.common.vendor import Settings, Vendor
from vendors.rdma.family import Rdma

_KEYS = {"rdma": "rdma"}


def _node_flags(groups: Groups) -> None:
    option(groups["topology"], "--rdma", parse_bool, "false", "also hand out the node's RDMA NICs")


VENDOR = Vendor(
    lambda args: Rdma(),
    # The chart writes all of the node agent's settings into one section.
    settings=Settings(node_flags=_node_flags, section="nvidia", section_keys=_KEYS, node_keys=_KEYS),
    driver="vendors.rdma.factory:FACTORY",
)
