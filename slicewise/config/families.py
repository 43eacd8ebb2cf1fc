"""What the vendors of the catalog make of a command's flags and config files."""

from argparse import Namespace

from protocol.errors import InputError, quoted
from protocol.family import Families
from protocol.text import comma_list
from vendors.catalog import OPTIONAL_VENDORS, VENDORS
from vendors.common.vendor import joined

_SHARED_NODE_KEYS = {
    "operatingMode": "operating_mode",
    "enableGetPreferredAllocation": "enable_get_preferred_allocation",
}


def families_for(args: Namespace) -> Families:
    """Raises InputError."""
    optional = [family for vendor in OPTIONAL_VENDORS if vendor.is_on(args) for family in vendor.families(args)]
    return joined([*(vendor.family(args) for vendor in VENDORS), *optional], args.resource_aliases)


def vendor_names(text: str) -> tuple[str, ...]:
    """The value of --vendors. Those that are always on may be named too. Raises InputError."""
    switchable = [vendor for vendor in OPTIONAL_VENDORS if not vendor.is_always_on]
    known = {"all", *config_sections(), *(vendor.name for vendor in switchable)}
    names = comma_list(text.lower())
    for name in names:
        if name not in known:
            raise InputError(f"{quoted(name)} is no vendor; use all, or {', '.join(each.name for each in switchable)}")
    return names


def sections_that_are_off(args: Namespace) -> list[str]:
    return [vendor.section_name for vendor in OPTIONAL_VENDORS if not vendor.is_on(args)]


def config_sections() -> dict[str, dict[str, str]]:
    """Of the device config. Each maps its keys to the attributes of their flags."""
    sections: dict[str, dict[str, str]] = {}
    for vendor in VENDORS:
        if vendor.settings.section:
            sections.setdefault(vendor.settings.section, {}).update(vendor.settings.section_keys)
    return sections | {vendor.section_name: vendor.section_keys for vendor in OPTIONAL_VENDORS}


def node_config_keys() -> dict[str, str]:
    """Of a node's entry, each with the attribute of its flag."""
    keys = dict(_SHARED_NODE_KEYS)
    for vendor in VENDORS:
        keys |= vendor.settings.node_keys
    return keys


def zero_is_unset() -> frozenset[str]:
    """The attributes for which a 0 in a file sets nothing."""
    return frozenset(attribute for vendor in VENDORS for attribute in vendor.settings.zero_is_unset)
