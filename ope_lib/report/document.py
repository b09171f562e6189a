"""The report's content, put together once for both of its pages."""

from __future__ import annotations

import json
from functools import lru_cache

from ope_lib.report.blocks import Block, Code, Document, Section, Table, Text
from ope_lib.report.choice import choice
from ope_lib.report.decision import comparison, decision, notes
from ope_lib.report.evidence import evidence, gate_sections
from ope_lib.report.findings import findings, interval_note, rows_note
from ope_lib.report.learned import learning
from ope_lib.report.origins import origins
from ope_lib.report.plan import plan_section
from ope_lib.result_fields import ResultFields
from ope_lib.words.text import label

MOST_DETAILED = 4  # verdicts whose evidence is drawn; this is what bounds the page's size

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
    if detailed := findings(result)[:MOST_DETAILED]:
        sections = [
            learning(result),
            choice(result),
            decision(result),
            comparison(result),
            *([plan_section(result.plan)] if result.plan else []),
            evidence(result, detailed),
            origins(result, detailed),
        ]
    else:
        gate, *others = gate_sections(result)
        sections = [Section(gate.title, [*gate.blocks, *notes(result)]), *others]
    sections = [section for section in [*sections, _reproduction(result)] if section.blocks]
    return Document(label(result.name), rows_note(result), sections)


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
    blocks: list[Block] = [Table(["Item", "Value"], list(facts.items()), words=2)]
    if study := provenance.study:
        lines = [f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in study.items()]
        blocks += [Text("The study, where it differs from the defaults:"), Code(lines)]
    return Section("How to reproduce it", blocks)
