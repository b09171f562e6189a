"""Build the Plan, doing the work that needs the whole log: joins, repeated ids, counting units."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from ope_lib.arrays import Ints
from ope_lib.check.roles import stated_propensity
from ope_lib.data.join import MEMORY_CELLS, Joined, join, key_of
from ope_lib.data.spill import database
from ope_lib.data.table import Batch, Table
from ope_lib.data.times import time_format
from ope_lib.decisions import numbers_and_blanks
from ope_lib.errors import DataError, listing
from ope_lib.estimators.catalogue import choose_estimators
from ope_lib.models.reward import check_choice
from ope_lib.plan import Job, Plan
from ope_lib.policies.choices import Source
from ope_lib.policies.resolve import Resolver
from ope_lib.read import read_table
from ope_lib.study import Study


def read_rewards(study: Study, scratch: Path) -> Table | None:
    if study.reward_file is None:
        return None
    if study.id is None:
        raise DataError("A reward file is joined to the log by id. Name that column with --id.")
    rewards = read_table([study.reward_file], study, scratch, is_log=False)
    if not any(map(rewards.find, study.metrics)):
        rewards.require(study.reward[0])
    if not rewards.rows:
        raise DataError(f"{rewards.name} has no rows. Export the rewards again.")
    return rewards


def read_action_features(study: Study, scratch: Path) -> Table | None:
    if study.action_features is None:
        return None
    return read_table([study.action_features], study, scratch, is_log=False)


def metrics_in(rewards: Table | None, study: Study) -> list[str]:
    return [metric for metric in study.metrics if rewards and metric in rewards.columns]


def make_plan(
    study: Study, log: Table, rewards: Table | None, actions: Table | None, scratch: Path
) -> Plan:
    stated = stated_propensity(study, log)
    _check_options(study, stated)
    resolver = Resolver(log, study, scratch)
    plan = Plan(
        study=study.but(log=[]),  # workers get their parts, not the whole log
        stated_propensity=stated,
        policies={
            name: resolver.source(given, f"Candidate {name!r}")
            for name, given in study.policies.items()
        },
        predictions=_predictions(resolver, study),
        pair_features=[resolver.values(prefix, "Pair features") for prefix in study.pair_features],
        loggers={
            name: resolver.source(given, f"Logger {name!r}")
            for name, given in study.loggers.items()
        },
        estimators=choose_estimators(study),
        reward_table=rewards,
        reward_file=_join_rewards(log, rewards, study, scratch) if rewards else None,
        joined_metrics=metrics_in(rewards, study),
        time_format=time_format(log, study.time, study) if study.time else None,
        logged_embedding=[
            log.require(name) for name in study.embedding if not (actions and actions.find(name))
        ],
    )
    _check_sources(plan)
    if study.id:
        plan = replace(plan, repeats=_repeats(plan, log, [study.id], scratch))
    if study.slate and study.position:
        slot = [study.slate, study.position]
        plan = replace(plan, repeated_slots=_repeats(plan, log, slot, scratch))
    return plan


def count_units(plan: Plan, jobs: list[Job], scratch: Path) -> int:
    keys = (
        pd.DataFrame({"key": pd.unique(decisions.unit_keys)})
        for decisions in plan.decisions(list(chain(*jobs)))
    )
    with database(scratch, units=keys) as connection:
        return int(
            connection.sql("SELECT count(*) FROM (SELECT DISTINCT key FROM units)").fetchall()[0][0]
        )


def _check_options(study: Study, stated: float | str | None) -> None:
    """Those that depend on the log, since its format may supply an option."""
    most = math.inf if study.continuous else 1
    if isinstance(stated, float) and not (0 < stated <= most and math.isfinite(stated)):
        raise DataError(
            f"The propensity {study.propensity} must lie in (0, 1]. For 25%, give 0.25."
        )
    if stated == "estimate" and not study.features:
        raise DataError(
            "Propensities cannot be estimated without features: whatever made the logger choose "
            "would pass for lift. Name all that it looked at with --features."
        )
    if stated == "estimate" and (study.interval == "bound" or study.slate or study.loggers):
        raise DataError("Finite-sample bounds, slates and known loggers need logged propensities.")
    if isinstance(stated, str) and study.continuous:
        raise DataError("Continuous actions need their density: give a column or a number.")
    if (study.start or study.end) and study.time is None:
        raise DataError("A window needs the time of each row. Name that column with --time.")
    if study.slate and study.position is None:
        raise DataError("Slates need the position of each slot. Name that column with --position.")
    if study.fitting != "plain" and (study.continuous or study.predictions is not None):
        raise DataError(f"--fitting {study.fitting} needs discrete actions and a model to fit.")
    check_models(study)


def check_models(study: Study) -> None:
    check_choice(study.reward_model, "reward model")
    check_choice(study.propensity_model, "propensity model")


def _check_sources(plan: Plan) -> None:
    for name, source in plan.policies.items():
        if source.logged_only and not plan.deciding(name).needs_only_weights:
            raise DataError(
                f"Candidate {name!r} gives only the logged action's probability, which is too "
                f"little for {plan.study.estimator}. Decide by ips or snips."
            )
        if plan.study.continuous and (source.always_valid or source.logged_only):
            raise DataError(
                f"Candidate {name!r} must give an amount, as column:COL or always:9.99."
            )
    if plan.study.continuous and plan.predictions and len(plan.policies) > 1:
        raise DataError(
            "With continuous actions, predictions are of the reward at the candidate's amount. "
            "Evaluate one candidate at a time."
        )


def _predictions(resolver: Resolver, study: Study) -> dict[str, Source]:
    given = study.predictions
    if given is None:
        return {}
    if not isinstance(given, dict):
        given = {study.metrics[0]: given} if len(study.metrics) == 1 else {}
    if not given or not set(given) <= set(study.metrics):
        raise DataError(
            f"Predictions are of one reward, and the rewards are {listing(study.metrics)}. In a "
            "study file or in Python, give them by reward, as in {click: q_}."
        )
    return {metric: resolver.values(values, "Predictions") for metric, values in given.items()}


def _join_rewards(log: Table, rewards: Table, study: Study, scratch: Path) -> Joined:
    def payload(batch: Batch) -> pd.DataFrame:
        columns: dict[str, np.ndarray] = {}
        for metric in metrics_in(rewards, study):
            place = study.metrics.index(metric)
            columns[f"value{place}"], columns[f"blank{place}"] = numbers_and_blanks(batch, metric)
        return pd.DataFrame(columns)

    return join(log, rewards, [str(study.id)], payload, scratch)


def _repeats(plan: Plan, log: Table, columns: list[str], scratch: Path) -> Ints:
    """The rows whose labels in these columns an earlier row has."""
    none = pd.DataFrame({"row": np.empty(0, np.int64), "key": np.empty(0, np.uint64)})
    ids = chain(
        [none],
        (
            pd.DataFrame({"row": rows.batch.rows, "key": key_of(rows.batch, columns)})
            for rows in plan.decisions(log.shards, columns=columns)
        ),
    )
    if 4 * log.rows <= MEMORY_CELLS:
        frame = pd.concat(ids)
        return np.asarray(frame["row"][frame["key"].duplicated() & (frame["key"] != 0)])
    sql = """
        SELECT row FROM ids JOIN (
            SELECT key, min(row) AS first FROM ids WHERE key <> 0 GROUP BY key HAVING count(*) > 1
        ) USING (key) WHERE row > first ORDER BY row
    """
    with database(scratch, ids=ids) as connection:
        return np.asarray(connection.sql(sql).fetchnumpy()["row"], np.int64)
