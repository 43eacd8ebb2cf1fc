"""From the node agent's flags to its drivers."""

from argparse import Namespace

from vendors.catalog import VENDORS
from vendors.common.driver import Driver
from vendors.common.node import NodeSetup, drivers_on


def drivers_for(args: Namespace) -> list[Driver]:
    """Raises InputError."""
    return drivers_on(NodeSetup.from_flags(args), VENDORS, args)
