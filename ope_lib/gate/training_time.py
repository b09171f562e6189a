"""A candidate is not judged on rows that it may have been trained on."""

from __future__ import annotations

from dataclasses import replace

from ope_lib.errors import DataError
from ope_lib.log.decisions import Schema
from ope_lib.policies.source import Source


def after_training(schema: Schema, policies: dict[str, Source], notes: list[str]) -> Schema:
    """With its window starting once the last candidate's training ended, for all candidates."""
    study = schema.study
    if study.trained_until and not study.time:
        raise DataError("trained_until needs each row's time. Name that column with --time.")
    for name, source in policies.items():
        until = study.trained_until.get(name) or (source.trained_until if study.time else None)
        if until and (later := study.but(start=until)).seconds[0] > study.seconds[0]:
            study = later
            notes.append(f"Rows before {until} are left out: {name!r} was trained until then.")
        elif source.learned and not until:
            notes.append(
                f"Candidate {name!r} was learned from a log, and no time tells those rows from "
                "these. Its verdict holds only if none is among them."
            )
    return replace(schema, study=study)
