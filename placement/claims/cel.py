"""CEL selectors, as Kubernetes evaluates them. Only `Catalog` imports this, and only once it has one to evaluate."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from fractions import Fraction
from typing import Any

from cachetools import LRUCache
from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings

from protocol.dra.names import DRIVER
from protocol.dra.objects import AttributeValue
from protocol.errors import InputError
from protocol.quantity import Quantity, parse_quantity

LONGEST_S = 0.002
"""Of CPU time, for one selector on one device. The library itself stops at 10,000 turns of a loop."""

_MOST_KEPT = 1024
_INDEXED_DOMAIN = re.compile(r"""\[\??\s*["']([^"']+)["']\s*\]""")
_SEMVER = re.compile(r"(\d+)\.(\d+)\.(\d+)(?:-([0-9A-Za-z.-]+))?(?:\+[0-9A-Za-z.-]+)?")

_Value = dict[str, str]
"""The library has no types of our own, so a quantity or a version is a map with one entry."""


class Selectors:
    def __init__(self, cpu_clock: Callable[[], float] = time.thread_time) -> None:
        extensions = [ext_bindings.ExtBindings(), ext_optional.ExtOptional(), ext_strings.ExtStrings()]
        self._env = cel.NewEnv(variables={"device": cel.Type.DYN}, extensions=extensions, functions=list(_functions()))
        self._cpu_clock = cpu_clock
        self._programs: LRUCache[str, cel.Expression | None] = LRUCache(_MOST_KEPT)

    def holds(
        self, selector: str, attributes: Mapping[str, AttributeValue], capacity: Mapping[str, Quantity], shared: bool
    ) -> bool | None:
        """None if we cannot tell: it uses what the library lacks, fails on this device, or costs too much."""
        program = self._program(selector)
        if program is None:
            return None
        device = {
            "driver": DRIVER,
            "allowMultipleAllocations": shared,
            "attributes": _by_domain({name: _plain(value) for name, value in attributes.items()}, selector),
            "capacity": _by_domain({name: _quantity(str(value)) for name, value in capacity.items()}, selector),
        }
        with suppress(RuntimeError):
            for _ in range(2):  # The first may have paid for something else, such as a garbage collection.
                started_s = self._cpu_clock()
                verdict = program.eval(data={"device": device}).value()
                if self._cpu_clock() - started_s <= LONGEST_S:
                    return verdict if isinstance(verdict, bool) else None
        self._programs[selector] = None
        return None

    def _program(self, selector: str) -> cel.Expression | None:
        if selector not in self._programs:
            try:
                self._programs[selector] = self._env.compile(selector)
            except RuntimeError:
                self._programs[selector] = None
        return self._programs[selector]


def _by_domain(values: Mapping[str, object], selector: str) -> dict[str, dict[str, object]]:
    """A domain that the device lacks is empty, and no error."""
    domains: dict[str, dict[str, object]] = {domain: {} for domain in _INDEXED_DOMAIN.findall(selector)}
    for name, value in values.items():
        domain, _, short_name = name.partition("/")
        domains.setdefault(domain, {})[short_name] = value
    return domains


def _plain(value: AttributeValue) -> object:
    if value.version is not None:
        return _semver(value.version)
    return next((each for each in (value.string, value.number, value.flag) if each is not None), None)


def _quantity(text: str) -> _Value:
    return {"quantity": str(parse_quantity(text))}


def _number(value: _Value | int) -> Fraction:
    return Fraction(value if isinstance(value, int) else value["quantity"])


def _semver(text: str, normalize: bool = False) -> _Value:
    if normalize:
        numbers, dash, rest = text.removeprefix("v").partition("-")
        text = ".".join([*numbers.split("."), "0", "0"][:3]) + dash + rest
    match = _SEMVER.fullmatch(text)
    if match is None:
        raise InputError(f"{text} is no semantic version")
    major, minor, patch, pre_release = match.groups("")
    return {"semver": f"{int(major)}.{int(minor)}.{int(patch)}-{pre_release}"}


def _order(value: _Value) -> tuple[Any, ...]:
    if "quantity" in value:
        return (_number(value),)
    numbers, _, pre_release = value["semver"].partition("-")
    parts = [(0, int(part), "") if part.isdigit() else (1, 0, part) for part in pre_release.split(".")]
    return *map(int, numbers.split(".")), not pre_release, parts


def _compare(one: _Value, other: _Value) -> int:
    if one.keys() != other.keys():
        raise InputError("a quantity cannot be compared with a version")
    return int(_order(one) > _order(other)) - int(_order(one) < _order(other))


def _can(parse: Callable[..., object]) -> Callable[..., bool]:
    def can_parse(*arguments: object) -> bool:
        try:
            parse(*arguments)
        except InputError:
            return False
        return True

    return can_parse


def _functions() -> Iterator[cel.FunctionDecl]:
    """Kubernetes' libraries for quantities and versions."""
    text, flag, whole, value = cel.Type.STRING, cel.Type.BOOL, cel.Type.INT, cel.Type.MAP
    plain: dict[str, tuple[cel.Type, list[list[cel.Type]], Callable[..., object]]] = {
        "quantity": (value, [[text]], _quantity),
        "isQuantity": (flag, [[text]], _can(_quantity)),
        "semver": (value, [[text], [text, flag]], _semver),
        "isSemver": (flag, [[text], [text, flag]], _can(_semver)),
    }
    either = [[value, value], [value, whole]]
    members: dict[str, tuple[cel.Type, list[list[cel.Type]], Callable[..., object]]] = {
        "compareTo": (whole, [[value, value]], _compare),
        "isGreaterThan": (flag, [[value, value]], lambda one, other: _compare(one, other) > 0),
        "isLessThan": (flag, [[value, value]], lambda one, other: _compare(one, other) < 0),
        "sign": (whole, [[value]], lambda one: _compare(one, _quantity("0"))),
        "isInteger": (flag, [[value]], lambda one: _number(one).denominator == 1),
        "asInteger": (whole, [[value]], lambda one: int(one["quantity"])),
        "asApproximateFloat": (cel.Type.DOUBLE, [[value]], lambda one: float(_number(one))),
        "add": (value, either, lambda one, other: {"quantity": str(_number(one) + _number(other))}),
        "sub": (value, either, lambda one, other: {"quantity": str(_number(one) - _number(other))}),
        "major": (whole, [[value]], lambda one: _order(one)[0]),
        "minor": (whole, [[value]], lambda one: _order(one)[1]),
        "patch": (whole, [[value]], lambda one: _order(one)[2]),
    }
    for name, (result, signatures, work) in (plain | members).items():
        overloads = [
            cel.Overload(f"{name}_{number}", result, parameters, is_member=name in members, impl=work)
            for number, parameters in enumerate(signatures)
        ]
        yield cel.FunctionDecl(name, overloads)
