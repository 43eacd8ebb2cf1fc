"""Allocation against demand, as an SVG picture."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7")
_LEFT, _TOP, _WIDTH, _HEIGHT = 60, 20, 620, 400
_FRAME = 'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 700 480" font-family="sans-serif" font-size="14"'
_MOST_POINTS = 400

_Curve = Sequence[tuple[float, float]]
"""The GPU asked for and the GPU allocated, in percent."""


def plot(curves: Mapping[str, _Curve]) -> str:
    most_asked = max([100.0, *(asked for curve in curves.values() for asked, _ in curve[-1:])])
    parts = [f"<svg {_FRAME}>", '<rect width="100%" height="100%" fill="white"/>', *_axes(most_asked)]
    for number, (name, curve) in enumerate(curves.items()):
        colour = _COLOURS[number % len(_COLOURS)]
        points = " ".join(f"{_x(asked, most_asked)},{_y(allocated)}" for asked, allocated in _thinned(curve))
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.append(f'<text x="{_LEFT + 12}" y="{_y(94 - 5 * number)}" fill="{colour}">{escape(name)}</text>')
    return "\n".join([*parts, "</svg>\n"])


def _axes(most_asked: float) -> Iterator[str]:
    for percent in range(0, 101, 20):
        yield f'<path d="M{_x(0, most_asked)} {_y(percent)}H{_x(most_asked, most_asked)}" stroke="#ddd"/>'
        yield f'<text x="{_LEFT - 8}" y="{_y(percent - 1)}" text-anchor="end">{percent}</text>'
    step = 20 * int(most_asked // 200 + 1)
    for percent in range(0, int(most_asked) + 1, step):
        yield f'<text x="{_x(percent, most_asked)}" y="{_y(-5)}" text-anchor="middle">{percent}</text>'
    middle = _x(most_asked / 2, most_asked)
    yield f'<text x="{middle}" y="{_y(-11)}" text-anchor="middle">GPU asked for, % of capacity</text>'
    yield f'<text transform="translate(16 {_y(50)}) rotate(-90)" text-anchor="middle">GPU allocated, %</text>'


def _thinned(curve: _Curve) -> _Curve:
    """It still ends at the last point."""
    step = len(curve) // _MOST_POINTS + 1
    return [*curve[::step], *curve[-1:]]


def _x(asked: float, most_asked: float) -> str:
    return f"{_LEFT + _WIDTH * asked / most_asked:.1f}"


def _y(allocated: float) -> str:
    return f"{_TOP + _HEIGHT * (1 - allocated / 100):.1f}"
