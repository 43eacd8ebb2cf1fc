"""A vendor that is off until the operator turns it on, and its settings: each is a flag, a config key and a value."""

from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import msgspec

from protocol.errors import InputError, quoted
from protocol.text import parse_bool
from vendors.common.flags import Flags, between, inert, option, resource_name
from vendors.common.third_party import ThirdPartyFamily

T = TypeVar("T")

Values = Mapping[str, Any]
"""A vendor's settings, by their config keys."""

LIST_KEY = "configs"
"""A section of the device config that is a list stands for this key."""

WORD_PATTERN = r"^[A-Za-z0-9]([A-Za-z0-9._-]{0,38}[A-Za-z0-9])?$"  # It becomes a part of annotation keys.
KEY_PATTERN = r"^(([a-z0-9][a-z0-9.-]*/)?[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?)?$"
RESOURCE_PATTERN = r"^([a-z0-9][a-z0-9.-]*/[A-Za-z0-9][A-Za-z0-9._-]*)?$"
_PATTERNS_IN_WORDS = {
    WORD_PATTERN: "up to 40 letters, digits and inner dashes, such as Acme-X1",
    KEY_PATTERN: "an annotation's key, such as acme.example/devices",
    RESOURCE_PATTERN: "a resource with a domain, such as acme.example/npu",
}


class Entry(msgspec.Struct, frozen=True, omit_defaults=True, rename=lambda name: name.replace("_", "")):
    """Of a list in the device config, whose keys are read in lower case."""


class Setting(NamedTuple):
    key: str
    """In the vendor's section of the device config, and under `devices.VENDOR` in the chart."""
    flags: str
    default: str | None
    text: str
    parse: Callable[[str], object] = resource_name
    values: tuple[str, ...] = ()
    """More values of the chart that set it."""

    @property
    def attribute(self) -> str:
        return self.flags.split()[0].removeprefix("--").replace("-", "_")


@dataclass(frozen=True, kw_only=True)
class OptionalVendor:
    name: str
    """For --vendors, and under `devices` in the chart."""
    title: str
    build: Callable[[Values], Sequence[ThirdPartyFamily]]
    """It may raise InputError."""
    settings: tuple[Setting, ...]
    section: str = ""
    """Of the device config, if that is not its name."""
    switch: str = ""
    """The flag by which HAMi turns it on. HAMi always has those on that have none."""
    is_always_on: bool = False
    inert_flags: tuple[str, ...] = ()
    any_entry: Callable[[str], ThirdPartyFamily] | None = None
    """If its config lists families: the one for that word, so that the chart can tell their annotation keys."""

    @property
    def section_name(self) -> str:
        return self.section or self.name

    @property
    def section_keys(self) -> dict[str, str]:
        return {setting.key: setting.attribute for setting in self.settings}

    def add_flags(self, group: Flags) -> None:
        if self.switch:
            option(group, self.switch, parse_bool, "false", f"the same as {self.name} in --vendors")
        for setting in self.settings:
            option(group, setting.flags, setting.parse, setting.default, f"{self.title}: {setting.text}")
        for flag in self.inert_flags:
            inert(group, flag, str, f"{self.title}'s older plugins are not supported")

    def is_on(self, args: Namespace) -> bool:
        is_switched_on = self.switch and getattr(args, self.switch.removeprefix("--").replace("-", "_"), False)
        is_listed = not {self.name, self.section_name, "all"}.isdisjoint(getattr(args, "vendors", ()))
        return self.is_always_on or bool(is_switched_on) or is_listed

    def families(self, args: Namespace | None = None) -> Sequence[ThirdPartyFamily]:
        """A flag that the command does not take has its default. Raises InputError."""
        given = vars(args or Namespace())
        values = {}
        for setting in self.settings:
            default = None if setting.default is None else setting.parse(setting.default)
            values[setting.key] = given.get(setting.attribute, default)
        return self.build(values)


def entries_of(record: type[T]) -> Callable[[str], tuple[T, ...]]:
    """For a flag whose value is a list in JSON or YAML."""

    def parse(text: str) -> tuple[T, ...]:
        from vendors.common.userfile import parse_user_text  # `slicewise --help` does without its libraries.

        try:
            return parse_user_text(text, tuple[record, ...], source="the list")  # type: ignore[valid-type]
        except InputError as error:
            problem = str(error)
            for pattern, words in _PATTERNS_IN_WORDS.items():
                problem = problem.replace(f"`str` matching regex {pattern!r}", words)
            raise InputError(f"{problem}; docs/reference/vendors.md has the keys of an entry") from None

    return parse


def numbers(least: int, most: int) -> Callable[[str], tuple[int, ...]]:
    def parse(text: str) -> tuple[int, ...]:
        if not text.strip(", "):
            raise InputError(f"{quoted(text)} lists no number")
        return tuple(between(least, most)(item.strip()) for item in text.split(",") if item.strip())

    return parse
