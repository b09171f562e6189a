"""The report's charts. Shape and words repeat whatever colour says."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
from matplotlib.axes import Axes

from ope_lib.report.canvas import (
    BLUE,
    GREY,
    INK,
    PALE,
    VERMILION,
    WIDTH,
    beside,
    canvas,
    chart,
    padded,
    rows_canvas,
    scale,
    ticks,
    width_of,
)
from ope_lib.result_fields import CurvePoint, Interval, StepOverlap
from ope_lib.words.text import plain

# Colour, marker and the marker's filling.
_LOOKS = {
    "better": (BLUE, "o", BLUE),
    "worse": (VERMILION, "s", VERMILION),
    "inconclusive": (INK, "D", "white"),
    "unreliable": (GREY, "x", GREY),
    "notable": (INK, "D", INK),
    "usual": (GREY, "o", GREY),
    "thin": (GREY, "o", "white"),
}
_DOUBTFUL = ("unreliable", "thin")


@dataclass(frozen=True)
class Mark:
    label: str
    interval: Interval
    look: str = "usual"
    note: str = ""


@dataclass(frozen=True)
class Guide:
    """A dashed line to read the marks against."""

    value: float
    label: str


@chart
def forest(marks: Sequence[Mark], axis: str, guide: Guide | None = None) -> Axes:
    """A row for each interval, against a line at zero."""
    notes = [mark.note for mark in marks]
    axes = rows_canvas([mark.label for mark in marks], width_of(notes) + 16, 22 if guide else 8)
    limits = _limits(marks, [0, guide.value if guide else None])
    scale(axes.xaxis, *limits)
    axes.axvline(0, color=INK, linewidth=0.8)
    if guide:
        axes.axvline(guide.value, color=GREY, linewidth=1, linestyle="--", label=guide.label)
        _legend(axes)
    _intervals(axes, marks, limits, across=True)
    for row, mark in enumerate(marks):
        if mark.note:
            beside(axes, row, mark.note, "right", _LOOKS[mark.look][0])
    _caption(axes, axis)
    return axes


@chart
def series(
    marks: Sequence[Mark], axis: str, guide: Guide, zero: bool = False, joined: bool = False
) -> Axes:
    """Intervals from left to right, as over time."""
    limits = _limits(marks, [guide.value, 0 if zero else None])
    axes = _upright_canvas(limits, right=26)
    axes.axhline(guide.value, color=GREY, linewidth=1, linestyle="--", label=plain(guide.label, 40))
    if zero:
        axes.axhline(0, color=INK, linewidth=0.8)
    if joined:
        points = [None if mark.look in _DOUBTFUL else mark.interval.point for mark in marks]
        axes.plot(np.array(points, float), color=GREY, linewidth=1)
    _intervals(axes, marks, limits, across=False)
    labels = [plain(mark.label, 20) for mark in marks]
    every = ceil(len(marks) * (width_of(labels) + 10) / (WIDTH * axes.get_position().width))
    shown = range((every - 1) // 2, len(marks), every)
    axes.set_xticks(shown, [labels[place] for place in shown])
    axes.set_xlim(-0.6, len(marks) - 0.4)
    _legend(axes)
    _caption(axes, axis)
    return axes


@chart
def paired_bars(
    names: Sequence[str], bars: dict[str, list[float]], axis: str, unit: str = ""
) -> Axes:
    """For each name, a pale bar above a dark one."""
    axes = rows_canvas(names, top=22)
    point = np.ptp(axes.get_ylim()) * axes.figure.dpi / 72 / axes.bbox.height  # in rows
    for (legend, lengths), shift, colour in zip(
        bars.items(), (-3.8, 3.8), (PALE, BLUE), strict=True
    ):
        # One outline for all the bars is far cheaper to draw than a patch for each.
        edges = np.add.outer(np.arange(len(names)), (shift + np.array([-3.6, 3.6])) * point).ravel()
        steps = np.column_stack([lengths, np.zeros(len(names))]).ravel()[:-1]
        axes.stairs(steps, edges, orientation="horizontal", fill=True, color=colour, label=legend)
    scale(axes.xaxis, 0, 1.05 * max(map(max, bars.values())) or 1, unit)
    _legend(axes)
    _caption(axes, axis)
    return axes


@chart
def calibration(predicted: list[float], observed: list[float]) -> Axes:
    limits = padded([*predicted, *observed])
    axes = _upright_canvas(limits, right=20)
    scale(axes.xaxis, *limits)
    axes.plot(predicted, observed, "o", color=BLUE, markersize=5, label="observed mean")
    axes.plot(limits, limits, color=GREY, linewidth=1, linestyle="--", label="a perfect model")
    _legend(axes)
    _caption(axes, "Predicted mean")
    return axes


@chart
def qini(curve: Sequence[CurvePoint]) -> Axes:
    spend = [point.spend for point in curve]
    gain, low, high = np.array([[value for _, value in point.gain] for point in curve], float).T
    random = np.array([point.at_random for point in curve], float)
    axes = _upright_canvas(padded([*np.nan_to_num([low, high, random]).flat]), right=20)
    scale(axes.xaxis, *padded([*spend]))
    axes.fill_between(spend, low, high, color=BLUE, alpha=0.15, linewidth=0)
    axes.plot(spend, gain, color=BLUE, label="targeted")
    axes.plot(spend, random, color=GREY, linewidth=1, linestyle="--", label="at random")
    _legend(axes)
    _caption(axes, "Mean cost of a decision")
    return axes


@chart
def by_step(steps: Sequence[StepOverlap], horizon: int | None) -> Axes:
    """On a scale of powers of ten, since products of weights thin a log out geometrically."""
    places, most = [each.step for each in steps], max(each.episodes for each in steps)
    powers = range(ceil(np.log10(most)) + 1)
    axes = canvas(120, width_of([f"{10 ** powers[-1]:,}"]) + 14, right=20, top=22)
    line = "o-" if len(steps) < 25 else "-"
    for counts, colour, legend in (
        ([each.episodes for each in steps], GREY, "logged"),
        ([each.ess or 0 for each in steps], BLUE, "effective"),
    ):
        heights = np.log10(np.maximum(counts, 1))
        axes.plot(places, heights, line, color=colour, markersize=4, label=legend)
    axes.set_yticks(powers, [f"{10**power:,}" for power in powers])
    axes.yaxis.grid(True)
    low, high = padded(places)
    scale(axes.xaxis, low, high)
    whole = [x for x in axes.get_xticks() if x.is_integer() and x > 0]
    axes.set_xticks(whole, [f"{x:,.0f}" for x in whole])
    if horizon is not None and horizon < places[-1]:
        axes.axvspan(max(horizon + 0.5, low), high, color=VERMILION, alpha=0.12, linewidth=0)
    _legend(axes)
    _caption(axes, "Episodes, by step")
    return axes


def _upright_canvas(limits: tuple[float, float], right: float) -> Axes:
    axes = canvas(120, width_of(list(ticks(*limits, WIDTH).values())) + 14, right, top=22)
    scale(axes.yaxis, *limits)
    return axes


def _limits(marks: Sequence[Mark], guides: list[float | None]) -> tuple[float, float]:
    """A wild estimate that cannot be trusted must not flatten those that can."""
    sound = [mark for mark in marks if mark.look not in _DOUBTFUL] or marks
    return padded([*guides, *(value for mark in sound for _, value in mark.interval)])


def _intervals(
    axes: Axes, marks: Sequence[Mark], limits: tuple[float, float], across: bool
) -> None:
    order = -1 if across else 1
    values = np.array([[value for _, value in mark.interval] for mark in marks], float)
    for look in dict.fromkeys(mark.look for mark in marks):
        colour, marker, filling = _LOOKS[look]
        places = np.flatnonzero([mark.look == look for mark in marks])
        point, low, high = values[places].T
        ends = np.column_stack([low, high, np.full(len(places), np.nan)]).ravel().clip(*limits)
        line = ":" if look in _DOUBTFUL else "-"
        axes.plot(*(places.repeat(3), ends)[::order], line, color=colour, linewidth=1.6)
        # A point beyond the scale becomes an arrow at its edge.
        shapes = np.select(
            [point < limits[0], point > limits[1]], list("<>" if across else "v^"), marker
        )
        for shape in np.unique(shapes):
            axes.plot(
                *(places[shapes == shape], point[shapes == shape].clip(*limits))[::order],
                shape,
                color=colour,
                markerfacecolor=filling,
                markersize=5.5 if across or len(marks) < 25 else 3,
                clip_on=False,
            )


def _legend(axes: Axes) -> None:
    axes.figure.legend(loc="upper center", ncols=2, borderaxespad=0.2, handlelength=1.6)


def _caption(axes: Axes, text: str) -> None:
    figure = axes.figure
    figure.text(
        0.5, 6 / 72 / figure.bbox.height * figure.dpi, plain(text, 52), ha="center", color=GREY
    )
