"""HAMi's device config and node config. Each key stands for a flag, and its value is checked as that flag's is."""

import json
import os
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from protocol.errors import InputError, quoted
from slicewise.config.families import config_sections, node_config_keys, sections_that_are_off, zero_is_unset
from vendors.common.flags import Option
from vendors.common.optional import LIST_KEY
from vendors.common.userfile import parse_user_text, read_user_file

_Section = dict[str, Any]


class _Filter(msgspec.Struct, forbid_unknown_fields=True):
    uuid: list[str] = msgspec.field(default_factory=list)
    index: list[int] = msgspec.field(default_factory=list)


class _NodeConfig(msgspec.Struct, forbid_unknown_fields=True):
    nodeconfig: list[_Section] = msgspec.field(default_factory=list)


class _Reading(NamedTuple):
    values: dict[str, object]
    """By the attribute of each one's flag."""
    warnings: list[str]


def apply_device_config(path: Path, args: Namespace, options: Mapping[str, Option]) -> list[str]:
    """A flag that was given wins over the file. Returns warnings, and raises InputError."""
    return _apply_sections(read_user_file(path, _Section), args, options, path=str(path))


def apply_device_config_text(text: str, args: Namespace, options: Mapping[str, Option], *, source: str) -> list[str]:
    return _apply_sections(parse_user_text(text, _Section, source=source), args, options, path=source)


def _apply_sections(sections: _Section, args: Namespace, options: Mapping[str, Option], *, path: str) -> list[str]:
    keys_by_section = config_sections()
    known: dict[str, _Section] = {}
    for name, keys in keys_by_section.items():
        section = sections.get(name.lower())
        if isinstance(section, dict):
            known[name] = section
        elif isinstance(section, list) and LIST_KEY in keys:
            known[name] = {LIST_KEY: section}
    if not known:
        first, *others = (f"`{name}:`" for name in keys_by_section)
        raise InputError(f"{path} has no section {first} with keys under it, nor {', '.join(others)}")

    warnings = []
    off = [name for name in sections_that_are_off(args) if name in known]  # Not even checked: HAMi's file has them all.
    for name in (name for name in known if name not in off):
        reading = _read_section(known[name], keys_by_section[name], options, place=f"{path}: {name}")
        for attribute, value in reading.values.items():
            if attribute not in args.given:
                setattr(args, attribute, value)
        warnings += reading.warnings
    unknown = [name for name in sections if name not in map(str.lower, known)]
    if "vendors" not in options:  # Only the scheduler knows which are on. A section with no known key is idle anyway.
        unknown += [name for name in off if known[name].keys().isdisjoint(map(str.lower, keys_by_section[name]))]
    elif off:
        warnings.append(f"{path}: sections {', '.join(off)!r} have no effect until --vendors names them")
    if unknown:
        warnings.append(f"{path}: sections {quoted(', '.join(unknown))} have no effect")
    return warnings


def apply_node_config_if_any(args: Namespace) -> list[str]:
    """The default file may be missing, and some commands have none. Returns warnings, and raises InputError."""
    path = getattr(args, "node_config_file", None)
    if path and ("node_config_file" in args.given or os.access(path, os.F_OK)):
        return apply_node_config(path, args, args.options)
    return []


def apply_node_config(path: Path, args: Namespace, options: Mapping[str, Option]) -> list[str]:
    """This node's entry wins over flags. Other nodes' entries are not checked, so that one mistake stops one node."""
    warnings = []
    for entry in read_user_file(path, _NodeConfig).nodeconfig:
        name = entry.pop("name", None)
        if name is None:
            warnings.append(f"{path}: an entry without `name` has no effect")
        elif name == "*":
            warnings.append(f"{path}: the entry for `*` has no effect; put what all nodes share in the device config")
        elif str(name).lower() == args.node_name:
            warnings += _apply_entry(entry, args, options, place=f"{path}: node {args.node_name}")
    return warnings


def _apply_entry(entry: _Section, args: Namespace, options: Mapping[str, Option], *, place: str) -> list[str]:
    try:
        hidden = msgspec.convert(entry.pop("filterdevices", {}), _Filter, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{place}: filterdevices takes lists `uuid` and `index`: {error}") from None
    reading = _read_section(entry, node_config_keys(), options, place=place)
    vars(args).update(reading.values)
    args.filter_devices = (*args.filter_devices, *hidden.uuid, *map(str, hidden.index))
    return reading.warnings


def _read_section(
    section: _Section, attributes_by_key: Mapping[str, str], options: Mapping[str, Option], *, place: str
) -> _Reading:
    spellings = {key.lower(): key for key in attributes_by_key}
    reading = _Reading(values={}, warnings=[])
    for lowered, value in section.items():
        key = spellings.get(lowered)
        if key is None:
            reading.warnings.append(f"{place}: key {quoted(lowered)} has no effect")
            continue
        attribute = attributes_by_key[key]
        is_for_another_command = attribute not in options
        is_unset = value == "" or (value == [] and key == LIST_KEY) or (value == "0" and attribute in zero_is_unset())
        if is_for_another_command or is_unset:
            continue
        try:
            reading.values[attribute] = options[attribute].parse(as_flag(value))
        except InputError as error:
            raise InputError(f"{place}: {key}: {error}") from None
    return reading


def as_flag(value: object) -> str:
    if isinstance(value, dict):
        return ",".join(f"{key}={item}" for key, item in value.items())
    if isinstance(value, list | tuple) and any(isinstance(item, dict) for item in value):
        return json.dumps(value)
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value)
