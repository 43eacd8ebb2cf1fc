"""`python -m charts.write_vendors` writes what the chart needs to know of the vendors, and of the gangs' dialects."""

import json
from collections.abc import Iterable, Sequence
from os.path import commonprefix
from pathlib import Path

from ruamel.yaml import YAML

from protocol.family import by_name, system_annotations
from protocol.gangs.membership import GANG_KEYS
from vendors.catalog import VENDORS
from vendors.common.description import DescribedFamily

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
    }
    return json.dumps(lists, indent=2) + "\n"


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
