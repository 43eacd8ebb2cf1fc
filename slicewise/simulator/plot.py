"""Allocation against demand, as an SVG picture."""

from collections.abc import Mapping, Sequence
from html import escape
from itertools import cycle

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7")
_LEFT, _TOP, _WIDTH, _HEIGHT = 60, 20, 620, 400
_MOST_POINTS = 400


def plot(curves: Mapping[str, Sequence[tuple[float, float]]]) -> str:
    most = max([100.0, *(curve[-1][0] for curve in curves.values() if curve)])

    def x(asked: float) -> str:
        return f"{_LEFT + _WIDTH * asked / most:.1f}"

    def y(allocated: float) -> str:
        return f"{_TOP + _HEIGHT * (1 - allocated / 100):.1f}"

    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for percent in range(0, 101, 20):
        parts.append(f'<path d="M{x(0)} {y(percent)}H{x(most)}" stroke="#ddd"/>')
        parts.append(f'<text x="{_LEFT - 8}" y="{y(percent - 1)}" text-anchor="end">{percent}</text>')
    for percent in range(0, int(most) + 1, 20 * int(most // 200 + 1)):
        parts.append(f'<text x="{x(percent)}" y="{y(-5)}" text-anchor="middle">{percent}</text>')
    parts.append(f'<text x="{x(most / 2)}" y="{y(-11)}" text-anchor="middle">GPU asked for, % of capacity</text>')
    parts.append(f'<text transform="translate(16 {y(50)}) rotate(-90)" text-anchor="middle">GPU allocated, %</text>')
    for place, ((name, curve), colour) in enumerate(zip(curves.items(), cycle(_COLOURS))):
        points = " ".join(f"{x(a)},{y(b)}" for a, b in (*curve[:: len(curve) // _MOST_POINTS + 1], *curve[-1:]))
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.append(f'<text x="{_LEFT + 12}" y="{y(94 - 5 * place)}" fill="{colour}">{escape(name)}</text>')
    frame = 'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 700 480" font-family="sans-serif" font-size="14"'
    return "\n".join((f"<svg {frame}>", *parts, "</svg>\n"))
