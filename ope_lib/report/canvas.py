"""The look of every chart, and its way into a page.

Charts are SVG whose text stays text, so that the reader's own fonts draw names in any script.
"""

from __future__ import annotations

import base64
import io
import re
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial, wraps
from typing import ParamSpec

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import blended_transform_factory
from rich.cells import cell_len, chop_cells

from ope_lib.words.formatting import at_place, magnitude
from ope_lib.words.text import plain

Arguments = ParamSpec("Arguments")

# Okabe and Ito's blue and vermilion stay apart under every common kind of colour blindness.
BLUE, VERMILION, INK, GREY, PALE = "#0072b2", "#c44e00", "#1f2933", "#66707a", "#c3cad1"
# Sizes are in points. At this width a chart fits a phone with its text still legible.
WIDTH, FONT, LETTER, LINE = 300, 9.5, 5.3, 11
LABEL_CELLS, LINE_CELLS = 18, 52  # of a name beside its row, and of one above it

_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "ope",
    "text.parse_math": False,
    "text.color": INK,
    "font.size": FONT,
    "font.sans-serif": ["Arial", "DejaVu Sans"],
    "axes.edgecolor": PALE,
    "axes.labelcolor": GREY,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e9ecef",
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.major.pad": 5,
    "ytick.major.pad": 5,
    "legend.frameon": False,
}
_BACKING = {"facecolor": "white", "linewidth": 0, "pad": 1.5}
_NEEDLESS = re.compile(
    rb"""(?<=<g) id="[^"]*"| transform="rotate\(-0 [^"]*"|(?<=\.\d\d)\d+|(?<=>)\s+"""
)
_DRAWING = threading.RLock()  # matplotlib's settings belong to the whole process


class ChartFigure(Figure):
    def _repr_svg_(self) -> str:
        """So that a notebook shows it, whether or not pyplot has been imported."""
        with _style():
            return _svg(self).decode()


@dataclass(frozen=True)
class Chart:
    """Drawn only when it is asked for, as a figure or as an image."""

    draw: Callable[[], Axes]

    def figure(self) -> Figure:
        with _style():
            figure = self.draw().get_figure(root=True)
        assert figure is not None
        return figure

    @cached_property
    def address(self) -> str:
        with _style():
            svg = _compact(_svg(self.figure()))
        return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()


def chart(draw: Callable[Arguments, Axes]) -> Callable[Arguments, Chart]:
    """Turn a function that draws on `canvas()` into one that returns a Chart."""

    @wraps(draw)
    def later(*args: Arguments.args, **options: Arguments.kwargs) -> Chart:
        return Chart(partial(draw, *args, **options))

    return later


def canvas(height: float, left: float, right: float = 16, top: float = 8) -> Axes:
    """Axes of a given height, within given margins: a layout engine would double the cost."""
    bottom = 36
    whole = top + height + bottom
    figure = ChartFigure((WIDTH / 72, whole / 72))
    return figure.add_axes(
        (left / WIDTH, bottom / whole, 1 - (left + right) / WIDTH, height / whole)
    )


def rows_canvas(names: Sequence[str], right: float = 16, top: float = 8) -> Axes:
    """Axes with a row for each name, from the top down.

    Names that are alike may differ anywhere, so one that is too long to stand beside its row is
    not cut: then all stand above their rows.
    """
    labels = [_wrapped(name, LABEL_CELLS) for name in names]
    if above := max(map(len, labels)) > 2:
        labels = [_wrapped(name, LINE_CELLS) for name in _bounded(names)]
    lines = max(map(len, labels))
    step = LINE * lines + 20 if above else 27 if lines > 1 else 21
    left = 20 if above else width_of([line for label in labels for line in label]) + 12
    first = -(LINE * lines + 10) / step if above else -0.6
    last = len(labels) - (1 - 10 / step if above else 0.4)
    axes = canvas(max(step * (last - first), 42), left, right, top)
    axes.set_yticks([])
    across = blended_transform_factory(axes.figure.transSubfigure, axes.transData)
    for row, label in enumerate(labels):
        # Line by line, so that the browser, which knows the font, is the one to align them.
        for place, line in enumerate(label):
            if above:
                height = row - (LINE * (len(label) - place) + 2) / step
                axes.text(0.02, height, line, transform=across, va="center_baseline", bbox=_BACKING)
            else:
                beside(axes, row + 0.4 * (place - (len(label) - 1) / 2), line, "left")
    axes.set_ylim(last, first)
    axes.spines.left.set_visible(False)
    return axes


def beside(axes: Axes, row: float, text: str, side: str, colour: str = INK) -> None:
    x, align = (-0.035, "right") if side == "left" else (1.035, "left")
    place = axes.get_yaxis_transform()
    axes.text(x, row, text, transform=place, ha=align, va="center_baseline", color=colour)


def width_of(lines: Sequence[str]) -> float:
    cells = (cell_len(line) + sum(map(str.isupper, line)) / 3 for line in lines)
    return LETTER * max(cells, default=0)


def ticks(low: float, high: float, room: float, unit: str = "") -> dict[float, str]:
    """Round values from low to high with their labels, as many as fit in `room` points."""
    for bins in range(6, 1, -1):
        values = [float(x) for x in MaxNLocator(bins, steps=[1, 2, 5, 10]).tick_values(low, high)]
        step = values[1] - values[0]
        place = magnitude(step * 1.01)
        found = {x: at_place(round(x, -place), place) + unit for x in values if low <= x <= high}
        if (width_of(list(found.values())) + 8) / room < step / (high - low):
            break
    return found


def scale(axis: Axis, low: float, high: float, unit: str = "") -> None:
    """Give an axis its range, ticks and grid."""
    across = axis.axis_name == "x"  # type: ignore[attr-defined]
    found = ticks(low, high, WIDTH * (axis.axes.get_position().width if across else 1), unit)
    axis.set_ticks(list(found), list(found.values()))
    axis.grid(True)
    (axis.axes.set_xlim if across else axis.axes.set_ylim)(low, high)


def padded(values: Sequence[float | None]) -> tuple[float, float]:
    """A range that holds the values with a little room, also if they are all the same."""
    known = [value for value in values if value is not None] or [0]
    low, high = min(known), max(known)
    room = 0.07 * (high - low)
    if room <= 1e-11 * abs(high) + 1e-200:
        room = 0.1 * abs(high) if abs(high) > 1e-200 else 1
    return low - room, high + room


def _wrapped(name: str, cells: int) -> list[str]:
    name = plain(name)
    cells = min(cells, int(cells * LETTER * cell_len(name) / (width_of([name]) or 1)) or cells)
    lines = [
        line.rstrip() for line in re.findall(rf".{{1,{cells}}}(?:$|(?<=[ _/-]))|.{{{cells}}}", name)
    ]
    return lines if lines and max(map(cell_len, lines)) <= cells else chop_cells(name or " ", cells)


def _bounded(names: Sequence[str]) -> list[str]:
    """Whole texts, such as prompts, are cut. Those that then look alike get their row's number."""
    cut = [plain(name, 3 * LINE_CELLS) for name in names]
    return [f"{row}. {name}" if cut.count(name) > 1 else name for row, name in enumerate(cut, 1)]


@contextmanager
def _style() -> Iterator[None]:
    with _DRAWING, matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
        yield


def _svg(figure: Figure) -> bytes:
    blank = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(svg := io.BytesIO(), format="svg", metadata=blank)
    return svg.getvalue()


def _compact(svg: bytes) -> bytes:
    """Without what changes nothing on the screen. Only tags are touched, never users' text."""
    return re.sub(rb"<[^>]*>(\n *)?", lambda tag: _NEEDLESS.sub(b"", tag[0]), svg)
