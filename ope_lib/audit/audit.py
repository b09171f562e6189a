"""Every check of one candidate, and the figures behind them."""

from __future__ import annotations

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.audit import overlap
from ope_lib.audit.balance import balance
from ope_lib.fitting import leaks
from ope_lib.result import Check, Diagnostics, WeightBin
from ope_lib.scoring.scene import Stage
from ope_lib.scoring.tally import WEIGHT_EDGES, Tally

FEWEST_EVENTS = 10
MODEL_ERROR = 0.1  # how far from 1 weights may average when a model or a kernel made them


def audit_candidate(stage: Stage, tally: Tally, name: str) -> tuple[Diagnostics, list[Check]]:
    plan, study, weights = stage.plan, stage.plan.study, tally.overlap[name]
    total, weighting = weights.weight.sum(), plan.deciding(name).audited
    ess = float(overlap.effective(total, weights.squares)) * tally.opens / tally.count.sum()
    fitted = weighting == "ratio" or (weighting == "marginal" and not plan.knows_marginals)
    modelled = fitted or plan.estimates_propensity or study.continuous

    checks = list(stage.fitted.leaks)
    if study.features and not checks:
        checks.append(
            Check(name=leaks.NAME, status="pass", message="No feature gives a reward away.")
        )
    unseen, by_action = None, []
    if weights.actions:
        unseen = weights.actions.mass[tally.action_rows == 0].sum() / tally.count.sum()
        if weighting != "marginal":  # which borrows from other actions by design
            mass = weights.actions.mass
            checks.append(overlap.unseen_actions(tally, weights, mass, stage.actions))
            by_action = [overlap.weight_by_action(tally, weights.actions, stage.actions)]
    if weighting == "plain":
        checks += overlap.forced_rows(tally, weights)
    # The checks above name a cause, and so come before those that show its symptoms.
    checks += overlap.sample_size(weights, ess, stage.survey.used, study.unit)
    tolerance = MODEL_ERROR if modelled else overlap.ROUNDING
    checks += [overlap.mean_weight(tally, weights, tolerance), *by_action]
    checks += overlap.tail(weights)
    table, balanced = balance(
        tally, weights, stage.fitted.context, study.known_before, modelled, 1 - overlap.ALARM
    )
    checks += [balanced] if balanced else []

    heaviest = weights.span.high
    diagnostics = Diagnostics(
        ess=ess,
        mean_weight=total / tally.count.sum(),
        max_weight=heaviest,
        top_share=heaviest / total if total else None,
        unseen_mass=unseen,
        weights=_histogram(weights.bin_rows, weights.bin_weight),
        balance=table,
    )
    return diagnostics, checks


def enough_events(metric: str, events: Floats) -> Check:
    """An interval cannot be built from a reward that hardly ever varies."""
    fewest = int(events.min())
    if fewest >= FEWEST_EVENTS:
        return Check(
            name="enough events", status="pass", message=f"{metric!r} varies in {fewest:,} rows."
        )
    return Check(
        name="enough events",
        status="fail",
        message=f"{metric!r} differs from its usual value in {fewest} rows, "
        f"and a verdict needs {FEWEST_EVENTS}.",
        remedy="Log more rows, or check that rewards were joined to the decisions.",
        column=metric,
    )


def _histogram(rows: Floats, weight: Floats) -> list[WeightBin]:
    filled = np.flatnonzero(rows[1:]) + 1
    shown = [0, *range(filled[0], filled[-1] + 1)] if len(filled) else [0]
    shares = weight / (weight.sum() or 1)
    return [
        WeightBin(
            low=WEIGHT_EDGES[max(k - 1, 0)],
            high=WEIGHT_EDGES[k],
            rows=int(rows[k]),
            share=shares[k],
        )
        for k in shown
    ]
