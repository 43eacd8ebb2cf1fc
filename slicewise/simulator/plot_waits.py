"""Waits by queue and by size, as an SVG picture."""

from collections.abc import Iterator, Sequence
from html import escape

from slicewise.simulator.waits import Waits
from slicewise.terminal import printable

_MEAN, _P99 = "#0072b2", "#e69f00"
_LEFT, _WIDTH, _ROW, _TOP = 190, 420, 30, 40
_MOST_QUEUES = 30
_LONGEST_NAME = 22


def plot_waits(by_queue: Sequence[Waits], by_size: Sequence[Waits]) -> str:
    longest_first = sorted(by_queue, key=lambda waits: -waits.mean_h)[:_MOST_QUEUES]
    cut = f", the {_MOST_QUEUES} that wait longest" if len(by_queue) > _MOST_QUEUES else ""
    most_h = max((max(waits.p99_h, waits.mean_h) for waits in (*longest_first, *by_size)), default=0) or 1
    parts = [
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{_LEFT}" y="22">Hours of waiting: <tspan fill="{_MEAN}">■</tspan> mean, '
        f'<tspan fill="{_P99}">■</tspan> 99th percentile</text>',
    ]
    y = _TOP
    for heading, groups in ((f"By queue{cut}", longest_first), ("By size", by_size)):
        parts.append(f'<text x="10" y="{y + 18}" font-weight="bold">{heading}</text>')
        for waits in groups:
            y += _ROW
            parts += _bars(waits, y, most_h)
        y += _ROW + 10
    frame = f'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 700 {y}" font-family="sans-serif" font-size="14"'
    return "\n".join([f"<svg {frame}>", *parts, "</svg>\n"])


def _bars(waits: Waits, y: int, most_h: float) -> Iterator[str]:
    name = escape(printable(waits.name)[-_LONGEST_NAME:])
    yield f'<text x="{_LEFT - 8}" y="{y + 16}" text-anchor="end">{name}</text>'
    for top, hours, colour in ((y, waits.mean_h, _MEAN), (y + 12, waits.p99_h, _P99)):
        width = _WIDTH * hours / most_h
        yield f'<rect x="{_LEFT}" y="{top}" width="{width:.1f}" height="11" fill="{colour}"/>'
        yield f'<text x="{_LEFT + width + 4:.1f}" y="{top + 10}" font-size="11">{hours:.2f}</text>'
