"""Kubernetes quantities: 3000, 3k, 3e3, 4Gi, 500m."""

import re
from fractions import Fraction

from protocol.errors import InputError, quoted

Quantity = str | int | float

_PATTERN = re.compile(r"([+-]?(?:[0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30}))(?:[eE]([+-]?[0-9]{1,2})|([A-Za-z]{0,2}))")
_SUFFIXES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate(("n", "u", "m", "", *"kMGTPE"), start=-3)},
    **{f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", start=1)},
}


def parse_quantity(value: Quantity) -> Fraction:
    """Read a quantity exactly."""
    match = _PATTERN.fullmatch(str(value).strip())
    if match:
        number, exponent, suffix = match.groups()
        if exponent:
            return Fraction(number) * Fraction(10) ** int(exponent)
        if suffix in _SUFFIXES:
            return Fraction(number) * _SUFFIXES[suffix]
    raise InputError(f"{quoted(value)} is not a quantity; write a number such as 3000 or 3k")


def whole_quantity(value: Quantity) -> int | None:
    """The value of a quantity that is a whole number of 0 or more, and None for anything else."""
    if isinstance(value, str) and len(value) < 19 and value.isascii() and value.isdigit():
        return int(value)  # The usual spelling, read for every pod event.
    try:
        number = parse_quantity(value)
    except InputError:
        return None
    return number.numerator if number.denominator == 1 and number >= 0 else None
