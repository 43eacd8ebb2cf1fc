"""Cambricon, as the catalog lists it, with its flags."""

from argparse import Namespace

from protocol.errors import InputError, quoted
from protocol.text import parse_bool
from vendors.cambricon import modes
from vendors.cambricon.family import Cambricon
from vendors.cambricon.modes import SmluNames
from vendors.common.flags import Flags, Groups, between, host_file_or_blank, one_of, option, resource_name
from vendors.common.vendor import Settings, Vendor


def _name_flags(group: Flags) -> None:
    option(group, "--cambricon-mlu-memory", resource_name, modes.VMEMORY, "an sMLU instance's memory")
    option(group, "--cambricon-mlu-cores", resource_name, modes.VCORE, "an sMLU instance's compute")


def _request_flags(group: Flags) -> None:
    option(group, "--cambricon-mlu-name", resource_name, modes.VIRTUAL_COUNT, "one more name for the number of MLUs")


def _node_flags(groups: Groups) -> None:
    group = groups["Cambricon MLUs"]
    text = f"for mode topology-aware: {', '.join(modes.LINK_POLICIES)}"
    option(group, "--mlulink-policy", one_of(*modes.LINK_POLICIES), modes.BEST_EFFORT, text)
    text = "shares of a card in modes env-share and sriov"
    option(group, "--virtualization-num", between(1, 500), "1", text, env="VIRTUALIZATION_NUM", shape="N")
    option(group, "--enable-console", parse_bool, "false", "also pass each card's UART console")
    option(group, "--enable-device-type", parse_bool, "false", "name the resource after the model")
    option(group, "--cnmon-path", host_file_or_blank, "", "mount the host's cnmon from here", shape="PATH")


def _family(args: Namespace) -> Cambricon:
    smlu = SmluNames(args.cambricon_mlu_memory, args.cambricon_mlu_cores)
    taken = Cambricon().names.resources
    for name, usual in zip(smlu, SmluNames(), strict=True):
        if smlu.memory == smlu.cores or (name != usual and name in taken):
            raise InputError(f"{quoted(name)} already has a meaning, so it cannot stand for {usual}")
    return Cambricon(frozenset({args.cambricon_mlu_name} - {modes.COUNT}), smlu)


VENDOR = Vendor(
    _family,
    settings=Settings(
        name_flags=_name_flags,
        request_flags=_request_flags,
        node_flags=_node_flags,
        modes=modes.MODES,
        modes_help=f"for MLUs, {', '.join(modes.MODES)}",
        section="cambricon",
        section_keys={
            "resourceCountName": "cambricon_mlu_name",
            "resourceMemoryName": "cambricon_mlu_memory",
            "resourceCoreName": "cambricon_mlu_cores",
        },
        node_keys={"mlulinkPolicy": "mlulink_policy", "virtualizationNum": "virtualization_num"},
    ),
    driver="vendors.cambricon.factory:FACTORY",
)
