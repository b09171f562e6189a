"""Whether the log can give the metrics as they are written."""

from __future__ import annotations

from collections.abc import Iterator

from ope_lib.errors import suggest
from ope_lib.gate.profile import LogProfile
from ope_lib.result_fields import Check
from ope_lib.study import Study
from ope_lib.words.text import counted


def metric_checks(study: Study, profile: LogProfile, actions: set[str]) -> Iterator[Check]:
    for (column, label), alike in profile.compared.items():
        known = actions if column == study.action else alike
        if label not in known:
            rare = (study.start or study.end) and not any(n.lower() == label.lower() for n in known)
            yield Check(
                name=f"{column} has the label {label!r}",
                status="warn" if rare else "fail",  # a window may simply lack it
                message=f"A metric compares {column!r} with {label!r}, which no row has.",
                remedy=suggest(label, known) if known else "Spell it as in the log.",
                column=column,
            )
    for name, parts in study.metric_parts.items():
        gappy = [part for part in parts if part in profile.gaps]
        if gappy and len(set(parts)) > 1:
            yield Check(
                name=f"the sums of {name!r} have the same rows",
                status="fail",
                message=f"{name!r} needs the same rows in each of its sums, and {gappy[0]!r} has "
                f"no value in {counted(profile.gaps[gappy[0]], 'row')}.",
                remedy="If empty means 0, write coalesce(x, 0). To drop those rows, evaluate this "
                "metric on its own.",
            )
