"""Small logs with known expected rewards."""

import numpy as np

from ope_lib.models.examples import Examples, Features


def examples_of(
    context, action, reward, *, levels=None, actions=None, pair=None, group=None, weight=None
):
    """`actions` is their number, or their features."""
    context, action = np.asarray(context, dtype=float), np.asarray(action, dtype=np.int64)
    if not isinstance(actions, Features):
        actions = Features(np.empty((actions or action.max() + 1, 0)), ())
    return Examples(
        Features(context, levels or (0,) * context.shape[1]),
        actions,
        action,
        np.empty((len(action), 0)) if pair is None else pair,
        np.asarray(reward, dtype=float),
        np.arange(len(action)) if group is None else group,
        weight,
    )


def all_actions(examples):
    return np.arange(len(examples.actions.values))[None]


def messy(seed, rows, actions, binary):
    """Examples with gaps, text and action features, and new contexts with levels that they lack."""
    rng = np.random.default_rng(seed)
    context = rng.normal(size=(rows + 60, 4))
    context[:, 2] = rng.integers(0, 4, len(context)) * 2
    context[rows:, 2] = rng.integers(0, 9, 60)
    context[:, 3] = context[:, 3].round()
    described = np.column_stack([rng.normal(size=actions), rng.integers(0, 3, actions)])
    action = rng.integers(max(1, actions - 1), size=rows)
    signal = context[:rows, 0] * described[action, 0] + (context[:rows, 2] == 2) + action % 3
    reward = signal + context[:rows, 3] + rng.normal(size=rows)
    context[:, :3][rng.random((len(context), 3)) < 0.1] = np.nan
    context[rows::7, 3] = np.nan
    described[rng.random(described.shape) < 0.1] = np.nan
    examples = examples_of(
        context[:rows],
        action,
        reward > 1 if binary else reward,
        levels=(0, 0, 9, 0),
        actions=Features(described, (0, 3)),
    )
    return examples, context[rows:]
