"""An additive model: terms shared by all actions, plus each action's shrunken departure."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ope_lib.arrays import Floats, Ints
from ope_lib.models.additive.basis import FAST_WAVES, STRAIGHT, Basis, Term, Waves, width
from ope_lib.models.additive.glm import Problem, regress, sigmoid
from ope_lib.models.additive.shrinkage import FIRST_VARIANCE, Prior
from ope_lib.models.examples import Examples, Features
from ope_lib.models.screening import leading_first
from ope_lib.models.subsampling import (
    in_batches,
    relative_weights,
    renumbered,
    sample_for_screening,
)

DESIGN_CELLS = 28_000_000  # functions × rows, at four bytes each
FUNCTIONS = (110, 300)  # the budget's least and most
ACTION_CELLS = 4_000_000  # actions × functions × functions of an action's own
MOST_OWN = 128
OWN_CURVES = 5_000  # actions × functions of an action's own, past which only lines are added
UNRANKED_FEATURES = 8  # so few all get every term
CHUNK_ROWS = 4096


@dataclass(frozen=True)
class AdditiveModel:
    context: Basis
    pooled: Floats  # per function of the context
    own_functions: Ints
    own: Floats  # actions × own functions; it also holds what the action features add
    pair: Basis
    pair_coefficients: Floats
    logistic: bool

    def predict(self, context: Floats, actions: Ints, pair: Floats | None = None) -> Floats:
        per_cell = 1 + len(self.pair_coefficients) + (len(actions) > 1) * len(self.own_functions)
        per_row = len(self.pooled) + actions.shape[1] * per_cell
        return in_batches(self._predict, context, actions, pair, per_row)

    def _predict(self, context: Floats, actions: Ints, pair: Floats | None) -> Floats:
        functions = self.context.expand(context)
        own = functions[self.own_functions].T
        if len(actions) == 1:
            score = own @ self.own[actions[0]].T
        else:
            score = np.einsum("rf,rmf->rm", own, self.own[actions])
        score += (self.pooled @ functions)[:, None]
        if pair is not None and self.pair.terms:
            cells = self.pair.expand(pair.reshape(score.size, -1))
            score += (self.pair_coefficients @ cells).reshape(score.shape)
        return sigmoid(score) if self.logistic else score


@dataclass(frozen=True)
class _Design:
    """Functions of the context, of the action, of both (products of the two), and of the pair."""

    context: Basis
    action: Basis
    crossed: list[tuple[int, int]]  # terms of the context and of the action
    pair: Basis

    def crossed_functions(self) -> Ints:
        """2 × products: the function of the context and the function of the action in each."""
        context, action = _spans(self.context.terms), _spans(self.action.terms)
        pairs = [(i, j) for c, a in self.crossed for i in context[c] for j in action[a]]
        return np.array(pairs, dtype=np.int64).reshape(-1, 2).T

    def groups(self) -> list[tuple[str, Floats]]:
        """The family and the relative prior variances of each group of functions, in order."""
        context, action = self.context.terms, self.action.terms
        crossed = (width([context[c]]) * width([action[a]]) for c, a in self.crossed)
        return [
            *((term.family, term.prior) for term in context),
            *((f"action {term.family}", term.prior) for term in action),
            *(("crossed", np.ones(size)) for size in crossed),
            *((f"pair {term.family}", term.prior) for term in self.pair.terms),
        ]

    def build(self, examples: Examples, order: Ints) -> NDArray[np.float32]:
        of_actions = self.action.expand(examples.actions.values)
        left, right = self.crossed_functions()
        design = np.empty((sum(len(p) for _, p in self.groups()), len(order)), dtype=np.float32)
        for start in range(0, len(order), CHUNK_ROWS):
            rows = order[start : start + CHUNK_ROWS]
            context = self.context.expand(examples.context.values[rows])
            action = of_actions[:, examples.action[rows]]
            pair = self.pair.expand(examples.pair[rows])
            parts = context, action, context[left] * action[right], pair
            np.concatenate(parts, out=design[:, start : start + CHUNK_ROWS])
        return design


def fit_additive(examples: Examples, logistic: bool, curved: bool) -> AdditiveModel:
    """The reward must be 0 or 1 if `logistic`, and otherwise have a variance near 1."""
    seen, action = renumbered(examples.action)
    unit = renumbered(examples.group)[1]
    design = _choose_design(examples, curved)
    order: Ints | slice
    if tally := logistic and examples.weight is None and len(design.groups()) == 1:
        order, matrix = slice(None), np.ones((1, len(action)), np.float32)
    else:
        order = action.astype(np.min_scalar_type(len(seen))).argsort(kind="stable")  # a radix sort
        matrix = design.build(examples, order)
    weight = relative_weights(examples)[order]
    problem = Problem(matrix, examples.reward[order], weight, action[order], unit[order], logistic)
    pooled, own = regress(problem, _prior(design, len(seen), len(action)), tally)

    left, right = design.crossed_functions()
    edges = np.cumsum([width(design.context.terms), width(design.action.terms), len(left)])
    of_context, of_action, of_crossed, of_pair = np.split(pooled, edges)
    functions = np.unique(np.concatenate([[0], np.flatnonzero(own.any(0)), left]))
    table = np.zeros((len(examples.actions.values), len(functions)))
    table[seen] = own[:, functions]
    described = design.action.expand(examples.actions.values)
    table[:, 0] += of_action @ described
    for place, j, coefficient in zip(functions.searchsorted(left), right, of_crossed, strict=True):
        table[:, place] += coefficient * described[j]
    return AdditiveModel(
        design.context, of_context, functions, table, design.pair, of_pair, logistic
    )


def _choose_design(examples: Examples, curved: bool) -> _Design:
    budget = int(np.clip(DESIGN_CELLS // len(examples.reward), *FUNCTIONS))
    sample = sample_for_screening(examples)
    action = renumbered(sample.action)[1]
    centred = sample.reward - sample.reward.mean()
    # Without this, every feature crossed with the action would seem to matter.
    within = centred - (np.bincount(action, centred) / np.bincount(action))[action]

    def basis(features: Features, residual: Floats, room: int) -> Basis:
        order = np.arange(len(features.levels))
        if len(order) > UNRANKED_FEATURES:
            order = leading_first(features, action, residual)
        return Basis.choose(features, order, room, curved)

    of_action = basis(sample.actions.where(sample.action), centred, budget // 5)
    pair = basis(Features.of_numbers(sample.pair), within, budget // 4)
    budget -= width(of_action.terms) + width(pair.terms)
    context = basis(sample.context, within, budget // 2 if of_action.terms else budget)
    context = replace(context, terms=(Term(), *context.terms))
    crossed = _crossed(context.terms, of_action.terms, budget - width(context.terms))
    return _Design(context, of_action, crossed, pair)


def _crossed(
    context: tuple[Term, ...], action: tuple[Term, ...], room: int
) -> list[tuple[int, int]]:
    lefts, rights = (
        [i for i, t in enumerate(ts) if isinstance(t, STRAIGHT)] for ts in (context, action)
    )
    chosen = []
    for c, a in sorted(((c, a) for c in lefts for a in rights), key=max):
        size = width([context[c]]) * width([action[a]])
        if size <= room:
            chosen.append((c, a))
            room -= size
    return chosen


def _prior(design: _Design, actions: int, rows: int) -> Prior:
    pooled = design.groups()
    functions = sum(len(shape) for _, shape in pooled)
    own = _own_terms(design.context.terms, actions, rows, functions)
    groups = pooled + [(f"own {pooled[i][0]}", pooled[i][1]) for i in own]
    spans = _spans(design.context.terms)
    function = np.array([*range(functions), *(j for i in own for j in spans[i])])
    return Prior(
        function,
        is_own=np.arange(len(function)) >= functions,
        shape=np.concatenate([shape for _, shape in groups]),
        group=np.repeat(np.arange(len(groups)), [len(shape) for _, shape in groups]),
        family=np.unique([family for family, _ in groups], return_inverse=True)[1],
        variance=np.full(len(groups), FIRST_VARIANCE),
        doubted=np.zeros(len(groups), dtype=bool),
    )


def _own_terms(terms: tuple[Term, ...], actions: int, rows: int, functions: int) -> list[int]:
    """The terms in which actions may differ: fewer when actions are many or thinly logged."""
    if actions == 1:
        return []
    room = min(MOST_OWN, ACTION_CELLS // (actions * functions))
    room_for_curves = min(room, OWN_CURVES // actions, rows // (2 * actions))
    chosen, used = [0], 1
    for i, term in enumerate(terms[1:], start=1):
        fast = isinstance(term, Waves) and term.speeds.start in FAST_WAVES
        most = room if isinstance(term, STRAIGHT) else room_for_curves
        if not fast and used + len(term.prior) <= most:
            chosen.append(i)
            used += len(term.prior)
    return chosen


def _spans(terms: tuple[Term, ...]) -> list[range]:
    """The numbers of each term's functions."""
    ends = np.cumsum([len(term.prior) for term in terms], dtype=np.int64).tolist()
    return [range(end - len(term.prior), end) for term, end in zip(terms, ends, strict=True)]
