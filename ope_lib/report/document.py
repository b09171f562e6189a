"""The report's content, put together once for both of its pages."""

from __future__ import annotations

import json
from functools import lru_cache, partial
from typing import Any

from matplotlib.figure import Figure

from ope_lib.next_steps import goals, next_steps
from ope_lib.report.blocks import Block, Code, Document, Exhibit, Section, Table, Text
from ope_lib.report.checks import gate_sections
from ope_lib.report.choice import choice
from ope_lib.report.decision import comparison, decision, forest, notes
from ope_lib.report.detail import Detail
from ope_lib.report.evidence import calibration, evidence, evidence_for
from ope_lib.report.findings import against, findings, interval_note, rows_note, time_note
from ope_lib.report.learned import learning
from ope_lib.report.origins import origins, origins_for
from ope_lib.report.plan import plan_section
from ope_lib.result_fields import ResultFields
from ope_lib.words.text import label, quoted, some

_PROPENSITIES = {
    "logged": "logged",
    "stated": "stated by the study, not logged",
    "estimated": "estimated from the features, not logged",
}


def document(result: ResultFields) -> Document:
    # A result can be changed, so the charts are remembered by its content.
    return _document(result.model_dump_json())


@lru_cache(maxsize=1)
def _document(stored: str) -> Document:
    result = ResultFields.model_validate_json(stored)
    if result.metrics:
        sections = [
            decision(result),
            learning(result),
            choice(result),
            comparison(result),
            *([plan_section(result.plan)] if result.plan else []),
            evidence(result, detail := Detail.of(result)),
            origins(result, detail),
        ]
    else:
        gate, *others = gate_sections(result)
        sections = [Section(gate.title, [*gate.blocks, *notes(result)]), *others]
    facts = f"{rows_note(result)} {time_note(result)}".strip()
    return Document.of(result.name, _subject(result), facts, [*sections, _reproduction(result)])


def figures(result: ResultFields, name: str, metric: str) -> dict[str, Figure]:
    blocks = [
        forest(findings(result, [metric])),
        *learning(result).blocks,
        *choice(result).blocks,
        *evidence_for(result, name, [metric]),
        *calibration(result, metric),
        *origins_for(result, name, [metric]),
    ]
    return {b.title: b.image.figure() for b in blocks if isinstance(b, Exhibit) and b.image}


def _subject(result: ResultFields) -> str:
    if not result.metrics:
        return f"The log {'passed' if result.gate.passed else 'failed'} the data gate"
    names = list(next_steps(result))
    who = quoted(names[0]) if len(names) == 1 else f"{len(names)} candidates"
    who = "A learned policy" if result.learning else who
    return f"{who} against {against(result)} on {some(list(map(quoted, goals(result))), 3)}"


def _reproduction(result: ResultFields) -> Section:
    rows, provenance = result.rows, result.provenance
    facts = {"Rows read": f"{rows.read:,}", "Rows used": f"{rows.used:,}"}
    facts |= {f"Left out, {cause}": f"{count:,}" for cause, count in rows.left_out.items()}
    if result.metrics:
        facts |= {
            "Rows trained on": f"{rows.trained:,}",
            "Independent units": f"{rows.units:,} ({label(result.unit or 'each row is one')})",
            "Propensities": _PROPENSITIES[result.propensity],
            "Intervals": f"Method: {result.interval}. {interval_note(result)}",
            "Data fingerprint": provenance.fingerprint or "",
            "Seed": str(provenance.seed),
        }
    facts["Versions"] = ", ".join(map(" ".join, provenance.versions.items()))
    table = Table(["Item", "Value"], list(facts.items()), words=2)
    return Section("How to reproduce it", [table, *study_code(provenance.study)])


def study_code(study: dict[str, Any]) -> list[Block]:
    lines = [line for option in study.items() for line in _yaml(*option)]
    return [Text("The study, where it differs from the defaults:"), Code(lines)] if lines else []


def _yaml(option: str, value: object) -> list[str]:
    """With a line for each entry. JSON's quoting is YAML's too, and keeps any text on its line."""
    written = partial(json.dumps, ensure_ascii=False)
    if isinstance(value, dict) and value:
        return [f"{option}:", *(f"  {written(k)}: {written(v)}" for k, v in value.items())]
    return [f"{option}: {written(value)}"]
