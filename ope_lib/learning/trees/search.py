"""Grow a tree: an exhaustive search for each split, narrowed where it would take too long."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from ope_lib.arrays import Bools, Ints
from ope_lib.learning.trees.exhaustive import best_step
from ope_lib.learning.trees.grid import Grid
from ope_lib.learning.trees.walks import (
    PAIRED_ACTIONS,
    PAIRED_AT_LAST,
    Walk,
    binned,
    covering,
    subset_limit,
)

LOOK_AHEAD = 3
FEWEST_BINS = 8
FEWEST_ACTIONS = 8
MAX_CELLS = 10_000_000  # of one histogram


@dataclass(frozen=True)
class Cut:
    feature: int
    left: Bools  # for each of its bins


@dataclass(frozen=True)
class Branch:
    loss: int
    action: int
    cut: Cut | None = None
    sides: tuple[Branch, ...] = ()

    def cuts(self) -> Iterator[Cut]:
        if self.cut:
            yield self.cut
            for side in self.sides:
                yield from side.cuts()


@dataclass
class Search:
    grid: Grid
    losses: Ints  # as `exhaustive` takes them
    min_leaf: int
    toll: int
    bins: int  # the coarsest grid so far
    # The first of each kind, which is the nearest to the root.
    shortcuts: dict[str, str] = field(default_factory=dict)

    def grow(self, rows: Ints, depth: int, effort: float) -> Branch:
        losses = self.losses.take(rows, 0)
        totals = np.einsum("ra->a", losses)[:-1]
        leaf = Branch(int(totals.min()), int(totals.argmin()))
        if depth == 0 or leaf.loss <= self.toll or len(rows) < 2 * self.min_leaf:
            return leaf

        def divided(cut: Cut | None, depth: int) -> Branch:
            if cut is None:
                return leaf
            left = cut.left[self.grid.codes[cut.feature, rows]]
            sides = [self.grow(side, depth - 1, effort / 4) for side in (rows[left], rows[~left])]
            loss = sides[0].loss + sides[1].loss + self.toll
            return Branch(loss, leaf.action, cut, tuple(sides)) if loss < leaf.loss else leaf

        ahead = min(depth, LOOK_AHEAD)
        best = divided(self._cut(rows, losses, ahead, effort), ahead)
        if self.shortcuts and best.cut and ahead > 1:
            # Keep both subtrees, and seek on the whole grid the best split between them.
            taken = np.column_stack(
                [*(self._actions(side, rows) for side in best.sides), -losses[:, -1]]
            )
            finer = self._cut(rows, np.take_along_axis(losses, taken, 1), 1, effort)
            best = min(best, divided(finer, ahead), key=lambda branch: branch.loss)
        if depth > ahead:
            best = min(best, divided(best.cut, depth), key=lambda branch: branch.loss)
        return best

    def _actions(self, branch: Branch, rows: Ints) -> Ints:
        if not branch.cut:
            return np.full(len(rows), branch.action)
        left = branch.cut.left[self.grid.codes[branch.cut.feature, rows]]
        return np.where(left, *(self._actions(side, rows) for side in branch.sides))

    def _cut(self, rows: Ints, losses: Ints, depth: int, effort: float) -> Cut | None:
        codes, features = self.grid.codes.take(rows, 1), self.grid.features
        counts = [
            np.bincount(own, minlength=f.size) for own, f in zip(codes, features, strict=True)
        ]
        sizes = np.array([np.count_nonzero(each) for each in counts], int)
        ordered = np.array([feature.ordered for feature in features], bool)
        gaps = np.array([each[0] > 0 for each in counts], bool) & ordered
        kept, actions = np.flatnonzero(sizes > 1), losses.shape[1] - 1
        if not len(kept):
            return None
        paired = PAIRED_AT_LAST if depth == 1 else PAIRED_ACTIONS

        def walk(place: int | np.integer, most: int) -> Walk:
            if ordered[place]:
                return Walk.along(counts[place], most)
            return Walk.among(binned(codes[place], losses, len(counts[place])), most, paired)

        def work(kept: Ints, most: int, actions: int) -> tuple[float, float]:
            """Additions to fill the histograms, and to read them."""
            bins = np.minimum(sizes[kept], most).astype(float)
            few = bins <= subset_limit(most)
            labelled = np.where(few, 2 ** np.minimum(bins - 1, 10), bins * (2 + paired**2 / 2))
            steps = np.where(ordered[kept], bins * (1 + gaps[kept]), labelled)
            per_row = (
                len(kept)
                * (1, (steps / bins).sum(), (steps / bins).sum() * len(kept) / 2)[depth - 1]
            )
            fits = bins.sum() ** max(depth - 1, 1) * actions <= MAX_CELLS
            reading = 2**depth * steps.sum() ** depth * (actions + 1) if fits else np.inf
            return len(rows) * per_row * (actions + 1), reading

        most = max(256, int(sizes.max()))
        if sum(work(kept, most, actions)) > effort:
            coarse = [walk(place, FEWEST_BINS) for place in kept]
            sums = [
                binned(w.groups[codes[f]], losses, w.size)
                for f, w in zip(kept, coarse, strict=True)
            ]
            ranked = kept[np.argsort([-_spread(each) for each in sums], kind="stable")]
            most, count, actions = _narrowed(work, ranked, most, actions, effort)
            if count < len(kept) and depth == 3:  # features that matter only together
                shallow = [cut.feature for cut in self.grow(rows, 2, effort).cuts()]
                ranked = np.array(list(dict.fromkeys([*shallow, *ranked])))
            if count < len(kept):
                self._note(
                    "features", f"Only {count:,} of {len(kept):,} features were tried together."
                )
                kept = np.sort(ranked[:count])
            if actions < losses.shape[1] - 1:
                self._note("actions", f"Splits were sought for only {actions:,} of the actions.")
                losses = losses.take([*covering(np.concatenate(sums)[:, :-1], actions), -1], 1)
        if (sizes - gaps)[kept].max() > most:
            self.bins = min(self.bins, most)
            self._note("bins", f"The search used {most} bins a feature, then refined the cuts.")
        if not (depth == self.min_leaf == 1 and actions <= paired):
            for place in kept[~ordered[kept] & (sizes[kept] > subset_limit(most))]:
                column = features[place].column
                self._note("labels", f"{column!r} has too many labels to try every subset.")

        walks = [walk(place, most) for place in kept]
        firsts = np.cumsum([1, *(each.size for each in walks)])
        starts = np.cumsum([0, *(len(each.steps) for each in walks)])
        cells = np.zeros((len(rows), 1 + len(kept)), np.uint32)
        for slot, each in enumerate(walks):
            cells[:, slot + 1] = (firsts[slot] + each.groups).take(codes[kept[slot]])
        bins = np.concatenate([firsts[slot] + each.steps for slot, each in enumerate(walks)])
        joined = bins.astype(np.uint32), np.concatenate([each.signs for each in walks]), starts
        step = best_step(cells, losses, joined, depth, self.min_leaf, self.toll)
        slot = int(starts.searchsorted(step, "right")) - 1
        return None if step < 0 else Cut(kept[slot], walks[slot].left_after(step - starts[slot]))

    def _note(self, kind: str, sentence: str) -> None:
        self.shortcuts.setdefault(kind, sentence)


def _narrowed(
    work: Callable[[Ints, int, int], tuple[float, float]],
    ranked: Ints,
    most: int,
    actions: int,
    effort: float,
) -> tuple[int, int, int]:
    """How many bins, features and actions the effort allows."""
    count = len(ranked)
    while sum(parts := work(ranked[:count], most, actions)) > effort:
        if most > FEWEST_BINS and parts[1] > parts[0] / 4:
            most = max(most * 3 // 4, FEWEST_BINS)
        elif actions > max(count, FEWEST_ACTIONS):
            actions = actions * 3 // 4
        elif count > LOOK_AHEAD:
            count = count * 9 // 10
        else:
            break
    return most, count, actions


def _spread(sums: Ints) -> float:
    """How much the actions' leads differ between a feature's bins, per degree of freedom."""
    rows, leads = sums[:, -1:], sums[:, :-1] - sums[:, :-1].mean(1, keepdims=True)
    between = (leads - rows * leads.sum(0) / rows.sum()) ** 2 / rows
    return float(between.sum() / max(len(sums) - 1, 1))
