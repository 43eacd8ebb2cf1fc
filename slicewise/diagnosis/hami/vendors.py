"""The doctor's checks for the optional vendors: those that are present and off, and those that HAMi has otherwise."""

from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from protocol.errors import InputError
from protocol.family import Families, Family, Names
from protocol.objects import Node
from protocol.quantity import whole_quantity
from protocol.requests import Request
from slicewise.cluster.view import Cluster
from slicewise.config.files import apply_device_config_text
from slicewise.diagnosis.finding import Finding, some_nodes
from vendors.catalog import OPTIONAL_VENDORS


class OffVendor(NamedTuple):
    finding: Finding
    registers: frozenset[str]
    is_missed: bool
    """Its plugin or its pods show that it relies on a scheduler. If not, its plain plugin may well be meant."""


def vendors_that_are_off(cluster: Cluster) -> Iterator[OffVendor]:
    for vendor in OPTIONAL_VENDORS:
        all_names = [family.names for family in vendor.families()]
        if any(names.family in cluster.settings.families for names in all_names):
            continue
        nodes = [node for _, node in sorted(cluster.nodes.items()) if _has_devices(node, all_names)]
        if not nodes:
            continue
        registers = frozenset(names.register for names in all_names if names.register)
        assignments = {names.allocated for names in all_names}
        is_missed = any(not registers.isdisjoint(node.metadata.annotations) for node in nodes) or any(
            not assignments.isdisjoint(pod.metadata.annotations) for pod in cluster.pods.values()
        )
        where = some_nodes([node.metadata.name for node in nodes])
        cure = f"add {vendor.name} to the chart's value vendors, or to the scheduler's --vendors"
        if not is_missed:
            cure += "; or leave it off, if its own plugin and the default scheduler serve its pods"
        yield OffVendor(Finding(f"vendor {vendor.name} is off, and has devices on {where}", cure), registers, is_missed)


def _has_devices(node: Node, all_names: Sequence[Names]) -> bool:
    advertised = {resource for resource, amount in node.status.capacity.items() if whole_quantity(amount)}
    return any(names.register in node.metadata.annotations or advertised & names.resources for names in all_names)


def families_unlike_ours(device_config: str, ours: Families) -> list[str]:
    """Of the vendors that are on, by their resources and sizes."""
    words = []
    for vendor in OPTIONAL_VENDORS:
        parser = ArgumentParser()
        parser.set_defaults(options={}, given=frozenset(), vendors=(vendor.name,))
        vendor.add_flags(parser)
        args = parser.parse_args([])
        try:
            apply_device_config_text(device_config, args, args.options, source="")
            theirs = vendor.families(args)
        except InputError:
            continue  # HAMi cannot be using it either.
        if any(family.names.family in ours for family in (*theirs, *vendor.families())):
            words += [each.names.family for each in theirs if _terms(each) != _terms(ours.get(each.names.family))]
    return words


def _terms(family: Family | None) -> object:
    if family is None:
        return None
    return family.names._replace(aliases=frozenset()), family.figures(Request(family.names.family, count=1))
