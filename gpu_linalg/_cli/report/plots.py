"""The report's two plots, as inline SVG with a tooltip on each mark."""

import html
import math
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from gpu_linalg.diagnostics._plot_data import PlotData
from gpu_linalg.diagnostics._text import counted, duration, printable, shapes

_WIDTH, _LEFT, _RIGHT, _TOP, _BELOW = 960, 120, 925, 34, 48
_ROUTES = ("cpu", "gpu", "mixed", "none")
_LANE = 30


def escaped(text: str) -> str:
    return html.escape(printable(text))


class _Axis(NamedTuple):
    low: float
    high: float
    first_pixel: float
    last_pixel: float

    def at(self, value: float) -> float:
        return self.first_pixel + (value - self.low) / (self.high - self.low) * (self.last_pixel - self.first_pixel)


def _style(route: str) -> str:
    return route if route in _ROUTES else "none"


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escaped(text)}</text>'


def _upright_tick(x: float, bottom: float, label: str) -> str:
    return f'<line x1="{x:.1f}" x2="{x:.1f}" y1="{_TOP}" y2="{bottom}"/>{_text(x, bottom + 18, label)}'


def _svg(name: str, bottom: float, axis_label: str, routes: Iterable[str], parts: list[str]) -> str:
    for index, route in enumerate(sorted(set(map(_style, routes)))):
        x = _LEFT + 80 * index
        parts.append(f'<circle class="{route}" cx="{x + 6}" cy="14" r="6"/>{_text(x + 17, 18, route, "start")}')
    parts.append(_text((_LEFT + _RIGHT) / 2, bottom + 40, axis_label))
    body = "\n".join(parts)
    return f'<svg viewBox="0 0 {_WIDTH} {bottom + _BELOW}" role="img" aria-label="{name}">\n{body}\n</svg>'


def _round_step(length: float) -> float:
    """A step of 1, 2 or 5 times a power of ten, which cuts `length` into at most eight parts."""
    power = 10.0 ** math.floor(math.log10(length / 8))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor * 8 >= length * 0.999)


def timeline(plots: PlotData) -> str:
    if not plots.spans:
        return ""
    start = min(span.start for span in plots.spans.values())
    length = max(max(span.end for span in plots.spans.values()) - start, 1e-6)
    across = _Axis(0, length, _LEFT, _RIGHT)
    # An operation has a lane for each of its routes, so that processes on different routes do not hide each other.
    lanes = {lane: index for index, lane in enumerate(sorted({key[:2] for key in plots.spans}))}
    bottom, step = _TOP + _LANE * len(lanes), _round_step(length)
    parts = [_upright_tick(across.at(n * step), bottom, duration(n * step)) for n in range(int(length / step) + 1)]
    parts += [_text(_LEFT - 8, _TOP + _LANE * index + 19, op, "end") for (op, _), index in lanes.items()]
    for (op, route, _), span in plots.spans.items():
        x = across.at(span.start - start)
        busy = min(span.elapsed / max(span.end - span.start, 1e-9), 1)
        tip = f"{counted(span.calls, 'call')} of {op}, {route}: {duration(span.elapsed)}"
        parts.append(
            f'<rect class="{_style(route)}" x="{x:.1f}" y="{_TOP + _LANE * lanes[op, route] + 5}" '
            f'width="{max(across.at(span.end - start) - x - 0.5, 1.5):.1f}" height="{_LANE - 10}" '
            f'opacity="{0.35 + 0.65 * busy:.2f}"><title>{escaped(tip)}</title></rect>'
        )
    label = f"time since {datetime.fromtimestamp(max(start, 0), UTC):%Y-%m-%d %H:%M:%S} UTC"
    return _svg("Timeline", bottom, label, (route for _, route in lanes), parts)


def _decades(values: list[float], first_pixel: float, last_pixel: float) -> tuple[_Axis, range]:
    low, high = math.floor(math.log10(min(values)) - 0.05), math.ceil(math.log10(max(values)) + 0.05)
    return _Axis(low, high, first_pixel, last_pixel), range(low, high + 1, (high - low) // 15 + 1)


def size_against_time(plots: PlotData) -> str:
    if not plots.points:
        return ""
    bottom = _TOP + 320
    across, flop_powers = _decades([point.flops for point in plots.points.values()], _LEFT, _RIGHT)
    up, time_powers = _decades([point.elapsed for point in plots.points.values()], bottom, _TOP)
    parts = [_upright_tick(across.at(power), bottom, f"1e{power}") for power in flop_powers]
    for power in time_powers:
        y = up.at(power)
        parts.append(f'<line x1="{_LEFT}" x2="{_RIGHT}" y1="{y:.1f}" y2="{y:.1f}"/>')
        parts.append(_text(_LEFT - 8, y + 4, duration(10.0**power), "end"))
    # The smaller dots last, so that they stay visible.
    for (route, _, _), point in sorted(plots.points.items(), key=lambda item: -item[1].calls):
        tip = (
            f"{counted(point.calls, 'call')} like {point.op} {shapes(point.shape)}, {route}: {duration(point.elapsed)}"
        )
        parts.append(
            f'<circle class="{_style(route)}" cx="{across.at(math.log10(point.flops)):.1f}" '
            f'cy="{up.at(math.log10(point.elapsed)):.1f}" r="{3.5 + math.log10(point.calls):.1f}" opacity="0.7">'
            f"<title>{escaped(tip)}</title></circle>"
        )
    return _svg("Size against time", bottom, "flops of a call", (key[0] for key in plots.points), parts)
