"""Which of many: the pick, and each sweep as a curve over its parameter."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from contextlib import suppress

from ope_lib.report import charts
from ope_lib.report.blocks import Block, Exhibit, Section, Text
from ope_lib.report.findings import Finding, findings, metric_title, pick_lines
from ope_lib.result_fields import ResultFields
from ope_lib.words.text import quoted

MOST_CURVES = 6


def choice(result: ResultFields) -> Section:
    blocks: list[Block] = [Text(line) for line in pick_lines(result)[1:]]
    sweeps: dict[tuple[str, str], list[tuple[float, Finding]]] = defaultdict(list)
    for found in findings(result, list(result.metrics)):
        with suppress(ValueError):  # a list of words has no curve
            swept = re.fullmatch(r"(.*)\[(.+)\]", found.name)
            if swept and math.isfinite(parameter := float(swept[2])):
                sweeps[swept[1], found.metric].append((parameter, found))
    curves = [(name, points) for (name, _), points in sweeps.items() if len(points) > 1]
    return Section("Which of them", blocks + [_curve(*each) for each in curves[:MOST_CURVES]])


def _curve(name: str, points: list[tuple[float, Finding]]) -> Exhibit:
    parameters, found = zip(*sorted(points, key=lambda point: point[0]), strict=True)
    marks = [
        charts.Mark(f"{parameter:g}", each.policy.lift, each.policy.verdict)
        for parameter, each in zip(parameters, found, strict=True)
    ]
    return Exhibit(
        f"Lift in {metric_title(found[0].metric, found[0].outcome)} along {quoted(name)}",
        charts.series(marks, "Parameter", charts.Guide(0, found[0].against), joined=True),
        alt=f"The lift and its interval at each of {len(marks)} values of the parameter.",
        reading="The bars hold all at once. The curve's best point owes something to luck.",
    )
