"""What the vendors of the catalog make of a command's flags and config files."""

from argparse import Namespace

from protocol.family import Families
from vendors.catalog import VENDORS
from vendors.common.vendor import joined

_SHARED_NODE_KEYS = {
    "operatingMode": "operating_mode",
    "enableGetPreferredAllocation": "enable_get_preferred_allocation",
}


def families_for(args: Namespace) -> Families:
    """Raises InputError."""
    return joined([vendor.family(args) for vendor in VENDORS], args.resource_aliases)


def config_sections() -> dict[str, dict[str, str]]:
    """Of the device config. Each maps its keys to the attributes of their flags."""
    sections: dict[str, dict[str, str]] = {}
    for vendor in VENDORS:
        if vendor.settings.section:
            sections.setdefault(vendor.settings.section, {}).update(vendor.settings.section_keys)
    return sections


def node_config_keys() -> dict[str, str]:
    """Of a node's entry, each with the attribute of its flag."""
    keys = dict(_SHARED_NODE_KEYS)
    for vendor in VENDORS:
        keys |= vendor.settings.node_keys
    return keys


def zero_is_unset() -> frozenset[str]:
    """The attributes for which a 0 in a file sets nothing."""
    return frozenset(attribute for vendor in VENDORS for attribute in vendor.settings.zero_is_unset)
