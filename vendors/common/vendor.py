"""All that the commands know of a vendor. It loads no driver, and no library that `slicewise --help` can do without."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from protocol.errors import InputError, quoted
from protocol.family import Families, Family, by_name
from vendors.common.description import DescribedFamily, Description
from vendors.common.flags import Flags, Groups, defaults_of


def _no_flags(_: object) -> None:
    return


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A vendor's flags and config keys. A key stands for a flag, and maps to that flag's attribute."""

    name_flags: Callable[[Flags], None] = _no_flags
    """For the names that the scheduler, the nodes and the tools must agree on."""
    request_flags: Callable[[Flags], None] = _no_flags
    """For reading a pod's requests: the scheduler and the tools take them."""
    scheduler_flags: Callable[[Groups], None] = _no_flags
    node_flags: Callable[[Groups], None] = _no_flags
    modes: tuple[str, ...] = ()
    """What it adds to the node agent's --mode."""
    modes_help: str = ""
    section: str = ""
    """Of the device config."""
    section_keys: Mapping[str, str] = field(default_factory=dict)
    node_keys: Mapping[str, str] = field(default_factory=dict)
    """Of an entry of the node config."""
    zero_is_unset: frozenset[str] = frozenset()
    """The attributes for which a 0 in a file sets nothing."""


@dataclass(frozen=True)
class Vendor:
    description: Description | Callable[[Namespace], DescribedFamily]
    """Plain data, or a function that builds the family from the flags. That may raise InputError."""
    settings: Settings = field(default_factory=Settings)
    driver: str | None = None
    """A `DriverFactory`, as "module:name", imported only on nodes. None if the vendor brings its own plugin."""

    def family(self, args: Namespace | None = None) -> DescribedFamily:
        """A flag that the command does not take has its default. Raises InputError."""
        if isinstance(self.description, Description):
            return DescribedFamily(self.description)
        values = defaults_of(self._add_family_flags) | vars(args or Namespace())
        return self.description(Namespace(**values))

    def _add_family_flags(self, parser: ArgumentParser) -> None:
        self.settings.name_flags(parser)
        self.settings.request_flags(parser)
        self.settings.scheduler_flags(Groups(parser))


def joined(families: Sequence[Family], aliases: Mapping[str, str]) -> Families:
    """Families that were just built, as one set. `aliases` gives each its count resource. Raises InputError."""
    _add_aliases(families, aliases)
    _check_distinct_keys(families)
    taken = _distinct_resources(families)
    for family in families:
        clashes = family.names.aliases & taken
        if clashes:
            raise InputError(f"{quoted(min(clashes))} already has a meaning, so it cannot be an alias")
    return by_name(*families)


def _add_aliases(families: Iterable[Family], aliases: Mapping[str, str]) -> None:
    by_count = {family.names.count_resource: family for family in families}
    for alias, target in aliases.items():
        if target not in by_count:
            raise InputError(f"alias {quoted(alias)} is for unknown {quoted(target)}; use one of {', '.join(by_count)}")
        family = by_count[target]
        family.names = family.names._replace(aliases=family.names.aliases | {alias})


def _check_distinct_keys(families: Iterable[Family]) -> None:
    taken: set[str] = set()
    for family in families:
        names = family.names
        own = {names.family, names.register, names.allocated, names.to_allocate} - {""}
        if clashes := own & taken:
            raise InputError(f"two device families have {quoted(min(clashes))}; give each a word and keys of its own")
        taken |= own


def _distinct_resources(families: Iterable[Family]) -> set[str]:
    taken: set[str] = set()
    for family in families:
        names = family.names
        clashes = names.resources & taken
        if clashes:
            raise InputError(f"{quoted(min(clashes))} already has a meaning, so {names.family} cannot use it")
        taken |= names.resources
    return taken
