"""Tree ensembles of any library, read through treelite and scored for all actions at once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import treelite

from ope_lib.arrays import Floats, Ints
from ope_lib.models.additive.glm import sigmoid
from ope_lib.models.examples import Features, RewardModel
from ope_lib.models.fast_prediction.tree_kernel import Nodes, add_trees
from ope_lib.models.preprocessing import Layout
from ope_lib.models.subsampling import thinned

LINKS: dict[str, Callable[[Floats], Floats]] = {
    "identity": np.asarray,
    "identity_multiclass": np.asarray,
    "sigmoid": sigmoid,
    "exponential": np.exp,
}
# From treelite's format, version 4
TEXT_SPLIT = 2
LESS_THAN = 2
CODES = 256

PROBED_ROWS, PROBED_ACTIONS = 256, 16


@dataclass(frozen=True)
class FastTrees:
    plain: RewardModel
    layout: Layout
    nodes: Nodes
    base: float
    link: str
    precision: type  # to which the library rounds its input

    def predict(self, context: Floats, actions: Ints, pair: Floats | None = None) -> Floats:
        if len(actions) > 1:
            return self.plain.predict(context, actions, pair)
        rows = self.layout.context(context)
        described = self.layout.action(self.layout.actions[actions[0]])
        score = np.full((len(rows), len(described)), self.base)
        add_trees(self.nodes, self._columns(rows), self._columns(described), score)
        return LINKS[self.link](score)

    def _columns(self, table: Floats) -> Floats:
        return np.ascontiguousarray(table.T.astype(self.precision, copy=False), dtype=float)


def fast_trees(
    plain: RewardModel, estimator: Any, layout: Layout, context: Features
) -> FastTrees | None:
    """None unless treelite reads the estimator, and they agree where rules for splits differ."""
    settings = estimator.get_params()
    if settings.get("zero_as_missing") or not pd.isna(settings.get("missing")):
        return None  # here, only NaN is a gap
    try:
        model = _load(estimator)
    except (treelite.TreeliteError, NotImplementedError):
        return None
    header = model.get_header_accessor()
    link = str(header.get_field("postprocessor"))
    if link not in LINKS or not model.num_tree:
        return None
    factor = 1 / model.num_tree if header.get_field("average_tree_output")[0] else 1.0
    doubles = type(estimator).__module__.startswith(("lightgbm", "sklearn.ensemble._hist"))
    base = float(header.get_field("base_scores")[-1])
    nodes = _read_nodes(model, factor)
    fast = FastTrees(plain, layout, nodes, base, link, np.float64 if doubles else np.float32)
    rows, actions = _probes(nodes, context), thinned(len(layout.actions), PROBED_ACTIONS)
    actions = np.arange(len(layout.actions))[None, actions]
    expected = plain.predict(rows, actions)
    tolerance = 1e-5 * np.abs(expected).max()  # XGBoost adds up its trees in single precision
    return fast if np.abs(fast.predict(rows, actions) - expected).max() <= tolerance else None


def _probes(nodes: Nodes, context: Features) -> Floats:
    """Rows of the log, with half their cells made gaps, zeros, or numbers at a threshold."""
    random = np.random.default_rng(0)
    rows = context.values[random.integers(len(context.values), size=PROBED_ROWS)]
    for column, levels in enumerate(context.levels):
        cuts = nodes.value[(nodes.left >= 0) & (nodes.column == column)]
        # LightGBM marks zero by thresholds of ±1e-35, which no number of a log is near.
        cuts = np.append(cuts[(np.abs(cuts) > 1e-30) & (np.abs(cuts) < 1e30) & (not levels)], 0)
        cut = random.choice(cuts, PROBED_ROWS)
        edges: list[Any] = [np.nan, 0, cut, np.where(cut, np.nextafter(cut, np.inf), 0)]
        picks = random.integers(2 * len(edges), size=PROBED_ROWS)
        rows[:, column] = np.choose(picks, edges + len(edges) * [rows[:, column]])
    return rows


def _load(estimator: Any) -> Any:
    library = type(estimator).__module__.partition(".")[0]
    if library == "lightgbm":
        return treelite.frontend.from_lightgbm(estimator.booster_)
    if library == "xgboost":
        return treelite.frontend.from_xgboost(estimator.get_booster())
    with np.errstate(invalid="ignore"):  # treelite casts the NaN among a column's codes
        return treelite.sklearn.import_model(estimator)


def _read_nodes(model: Any, factor: float) -> Nodes:
    trees = [model.get_tree_accessor(i) for i in range(model.num_tree)]

    def field(name: str) -> Any:
        return np.concatenate([tree.get_field(name) for tree in trees])

    sizes = field("num_nodes")
    roots = (sizes.cumsum() - sizes).astype(np.int32)
    left, root = field("cleft"), roots.repeat(sizes)
    is_leaf, is_text = left < 0, field("node_type") == TEXT_SPLIT
    threshold = field("threshold").astype(float)
    threshold = np.where(field("cmp") == LESS_THAN, np.nextafter(threshold, -np.inf), threshold)
    output = np.concatenate([_outputs(tree) for tree in trees], dtype=float)
    return Nodes(
        roots,
        left=np.where(is_leaf, left, left + root),
        right=field("cright") + root,
        column=field("split_index"),
        value=np.where(is_leaf, factor * output, threshold),
        gap_goes_left=field("default_left").astype(bool),
        text_split=np.where(is_text, is_text.cumsum() - 1, -1).astype(np.int32),
        code_goes_left=np.concatenate([_code_goes_left(tree) for tree in trees]),
        depth=int(sizes.max()) // 2,
    )


def _outputs(tree: Any) -> Any:
    """Per node. A classifying forest's leaf holds both classes' chances, the higher class last."""
    chances = tree.get_field("leaf_vector")
    if not len(chances):
        return tree.get_field("leaf_value")
    return chances[tree.get_field("leaf_vector_end").astype(np.int64) - 1]


def _code_goes_left(tree: Any) -> Any:
    splits = np.flatnonzero(tree.get_field("node_type") == TEXT_SPLIT)
    codes, begin, end, to_right = (
        tree.get_field(f"category_list{part}") for part in ("", "_begin", "_end", "_right_child")
    )
    listed = np.zeros((len(splits), CODES), dtype=bool)
    for row, node in enumerate(splits):
        listed[row, codes[begin[node] : end[node]]] = True
    return listed ^ to_right[splits, None].astype(bool)
