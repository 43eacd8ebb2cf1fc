"""`python -m charts.write_vendors` writes what the chart needs to know of the vendors, and of the gangs' dialects."""

import json
from collections.abc import Iterable, Sequence
from os.path import commonprefix
from pathlib import Path

from ruamel.yaml import YAML

from protocol import keys
from protocol.family import by_name, system_annotations
from protocol.gangs.membership import GANG_KEYS
from vendors.catalog import OPTIONAL_VENDORS, VENDORS
from vendors.common.description import DescribedFamily
from vendors.common.flags import resource_name
from vendors.common.optional import OptionalVendor

CHART = Path(__file__).with_name("slicewise")
OUTPUT = CHART / "files/vendors.json"


def vendors_json() -> str:
    families = [vendor.family() for vendor in VENDORS]
    all_names = [family.names for family in families]
    prefixes = _prefixes(families)
    renamable = _named_by_values()

    def fixed(resources: Iterable[str]) -> list[str]:
        """Those that neither a prefix covers, nor a value names: the templates add these, as the operator has them."""
        return sorted(name for name in set(resources) - renamable if not name.startswith(tuple(prefixes)))

    counted = [name for names in all_names for name in (names.count_resource, *names.profile_prefixes)]
    lists = {
        "advertised": fixed(name for names in all_names for name in names.resources - names.share_resources),
        "unadvertised": fixed(name for names in all_names for name in names.share_resources | names.aliases),
        "prefixes": prefixes,
        "groups": sorted({name.partition("/")[0] for name in counted}),
        "systemAnnotations": sorted(system_annotations(by_name(*families))),
        "pluginAnswers": sorted({key for family in families for key in family.description.plugin_answers}),
        "gangKeys": sorted(GANG_KEYS),
        "optional": {vendor.name: _about(vendor) for vendor in OPTIONAL_VENDORS},
    }
    return json.dumps(lists, indent=2) + "\n"


def _about(vendor: OptionalVendor) -> dict[str, object]:
    """For templates/_vendors.tpl. In an annotation's key, WORD stands for that of each entry."""
    families = [vendor.any_entry("WORD")] if vendor.any_entry else vendor.families()
    # Of two values for one key the later wins, so the one under `devices` comes last.
    values = {value: setting.key for setting in vendor.settings for value in setting.values}
    for setting in () if vendor.is_always_on else vendor.settings:
        values.setdefault(f"devices.{vendor.name}.{setting.key}", setting.key)
    edited = {key for family in families for key in (family.names.to_allocate, *family.plugin_edits) if key}
    about: dict[str, object] = {
        "section": vendor.section_name,
        "isAlwaysOn": vendor.is_always_on,
        "isOnInHami": not vendor.switch,
        "values": [{"path": path, "key": key} for path, key in values.items()],
        "resources": {each.key.lower(): each.default for each in vendor.settings if each.parse is resource_name},
        "annotations": sorted(system_annotations(by_name(*families)) - system_annotations({})),
        "assignments": [family.names.allocated for family in families],
        "pluginEdits": sorted({keys.BIND_PHASE, *edited}),
    }
    if vendor.any_entry:
        about["entries"] = [_as_entry(family) for family in vendor.families()]
    return about


def _as_entry(family: DescribedFamily) -> dict[str, str]:
    """The templates take any key that starts with `resource` for one."""
    resources = {f"resource{number}": name for number, name in enumerate(sorted(family.names.resources))}
    return {"commonword": family.names.family, **resources}


def _prefixes(families: Sequence[DescribedFamily]) -> list[str]:
    """Of the resources that name a profile or a model."""
    prefixes: list[str] = []
    for family in families:
        prefixes += family.names.profile_prefixes
        if family.names.model_prefixes:
            prefixes.append(commonprefix(family.names.model_prefixes))  # noqa: RUF071 (these are no paths)
    return prefixes


def _named_by_values() -> set[str]:
    values = YAML(typ="safe").load(CHART / "values.yaml")
    return {value for value in values.values() if isinstance(value, str)}


if __name__ == "__main__":
    OUTPUT.write_text(vendors_json())
