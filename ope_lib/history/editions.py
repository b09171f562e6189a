"""Notice that the table, model or code behind an unchanged spec has become another policy.

Files change for harmless reasons: a table gains rows, code gains a comment. And code changes with
whatever it loads. So a candidate is asked again about a window that it has answered before.
"""

from __future__ import annotations

import hashlib
import math
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from ope_lib.arrays import Floats, Keys
from ope_lib.errors import DataError
from ope_lib.gate.side_tables import row_digests
from ope_lib.history.inputs import decision_keys
from ope_lib.history.records import Edition, Record
from ope_lib.history.series import candidate_id
from ope_lib.history.snapshot import read_window
from ope_lib.history.visits import Visit
from ope_lib.history.windows import Window
from ope_lib.log.formats.sources import find_files
from ope_lib.log.labels import scramble, to_keys
from ope_lib.outputs import POLICY
from ope_lib.pipeline import IN_PROCESS, Gated, validate, workspace
from ope_lib.policies.source import decisions_for
from ope_lib.study.specs import Spec

SAMPLED = 128  # rows whose answers are kept, since the window may gain or lose others


def editions_of(
    visit: Visit, gated: Gated, record: Record, records: Sequence[Record]
) -> dict[str, Edition]:
    """By the candidate's identity. `records` are the earlier ones, oldest first."""
    editions = {}
    for name, text in visit.study.policies.items():
        spec, identity = Spec.parse(text).innermost, candidate_id(visit.served, name)
        if spec.kind not in ("file", "vw", "skops", "learned", "python"):
            continue
        now = Edition(files=_digest(spec, gated.scratch), answers=_answers(gated, name))
        if known := [(r.window, r.editions[identity]) for r in records if identity in r.editions]:
            last = known[-1][1]
            same = now.files == last.files
            if spec.kind == "python" or not same:
                asked = {w: each.answers for w, each in known if w and each.since == last.since}
                latest = max(asked, key=lambda window: window.end)
                then, again = asked[latest], _answers_again(visit, latest, name)
                if shared := then.keys() & again.keys():
                    same = all(math.isclose(then[k], again[k], rel_tol=1e-6) for k in shared)
            now.since = last.since if same else record.id
        editions[identity] = now
    return editions


def _digest(spec: Spec, scratch: Path) -> str:
    path = spec.argument
    if spec.kind == "python":
        home = path.rpartition(":")[0]
        path = home if home.endswith(".py") else getattr(sys.modules[home], "__file__", None) or ""
    if spec.kind == "learned" and Path(path).is_dir():
        path = str(Path(path, POLICY))
    digest = hashlib.sha256()
    for source in find_files([path], [], scratch)[0] if path else []:
        with source.open() as file:
            while block := file.read(2**20):
                digest.update(block)
    return digest.hexdigest()[:24]


def _answers_again(visit: Visit, window: Window, name: str) -> dict[int, float]:
    """There are none if that window has expired, or the candidate no longer covers it."""
    policies = {name: visit.study.policies[name]}
    alone = visit.served.study.but(policies=policies, baseline=None, suite=None)
    then = Visit.of(visit.served, alone, window)
    with suppress(DataError), workspace(alone) as scratch:
        log = read_window(then, scratch)
        return _answers(validate(then.study, log, scratch, IN_PROCESS.validator), name)
    return {}


def _answers(gated: Gated, name: str) -> dict[int, float]:
    """A number that sums up its choices, by the key of each sampled row and of all rows together.

    There are none for a function that draws at random.
    """
    study, source, sample = gated.checked.study, gated.checked.inputs.policies[name], pd.DataFrame()
    every, total = 0, 0.0
    for rows in decisions_for(gated.checked.schema, gated.log.placed_parts, [source]):
        keys = decision_keys(rows.time, rows.column(study.action))
        keys = rows.row_keys if study.id else keys
        # A row whose user's features have changed since is another question.
        keys = keys ^ row_digests(rows.batch, [c for c in source.columns if c in gated.log.joined])
        answers = []
        for _ in range(2 if sample.empty else 1):
            worth = source.choose(rows).dot(lambda names: _noise(to_keys(pd.Series(names))))
            answers.append(worth * _noise(keys))
        if not np.allclose(answers[0], answers[-1], equal_nan=True):
            return {}
        answer = np.nan_to_num(answers[0])
        every, total = every + int(keys.sum()), total + float(answer.sum())
        more = pd.DataFrame({"answer": answer, "rows": 1}, keys)
        sample = pd.concat([sample, more] if len(sample) else [more])
        sample = sample.groupby(level=0).sum().head(SAMPLED)
    sampled = {int(key) + int(count): float(sum) for key, sum, count in sample.itertuples()}
    return sampled | {every % 2**64: total}


def _noise(keys: Keys) -> Floats:
    """From 1 to 2, so that no two changes cancel out."""
    return 1 + scramble(keys) / 2.0**64
