"""Score trees on every pair of a row and an action, walking each tree once for a block of rows.

A split on the context divides the block's rows, and a split on the action divides the actions.
Each leaf is thus reached by a rectangle of cells, to which it adds its value.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ope_lib.arrays import Bools, Floats
from ope_lib.kernels import compiled

Indices = NDArray[np.uint32]  # unsigned, which spares a test for negative indices

BLOCK_ROWS = 256
VECTOR_GAIN = 6  # adding to a whole row of cells is this many times faster per cell


class Nodes(NamedTuple):
    """The nodes of all trees, end to end."""

    roots: NDArray[np.int32]
    left: NDArray[np.int32]  # -1 at a leaf
    right: NDArray[np.int32]
    column: NDArray[np.int32]
    value: Floats  # a leaf's output, or the largest number that goes left
    gap_goes_left: Bools
    text_split: NDArray[np.int32]  # a row of `code_goes_left`, or -1 for a split on a number
    code_goes_left: Bools
    depth: int  # no tree is deeper


@compiled()
def add_trees(nodes: Nodes, context: Floats, actions: Floats, out: Floats) -> None:
    """Add to `out`, rows × actions. The other arrays are columns × rows and columns × actions."""
    row_count, action_count = out.shape
    row_list = np.arange(row_count).astype(np.uint32)
    action_list = np.arange(action_count).astype(np.uint32)
    for_all_actions = np.zeros(row_count)
    addend = np.zeros(action_count)
    stack = np.empty((nodes.depth + 2, 5), dtype=np.int64)
    for block in range(0, row_count, BLOCK_ROWS):
        for root in nodes.roots:
            top = _push(stack, 0, root, block, min(block + BLOCK_ROWS, row_count), 0, action_count)
            while top:
                top -= 1
                node, r0, r1 = stack[top, 0], stack[top, 1], stack[top, 2]
                a0, a1 = stack[top, 3], stack[top, 4]
                left, right, column = nodes.left[node], nodes.right[node], nodes.column[node]
                if left < 0:
                    rows, reached = row_list[r0:r1], action_list[a0:a1]
                    _add_leaf(nodes.value[node], rows, reached, out, for_all_actions, addend)
                elif column < len(context):
                    cut = r0 + _divide(nodes, node, context[column], row_list[r0:r1])
                    top = _push(stack, top, left, r0, cut, a0, a1)
                    top = _push(stack, top, right, cut, r1, a0, a1)
                else:
                    values = actions[column - len(context)]
                    cut = a0 + _divide(nodes, node, values, action_list[a0:a1])
                    top = _push(stack, top, left, r0, r1, a0, cut)
                    top = _push(stack, top, right, r0, r1, cut, a1)
    for row in range(row_count):
        for action in range(action_count):
            out[row, action] += for_all_actions[row]


@compiled(inline="always")
def _push(stack: NDArray[np.int64], top: int, node: int, r0: int, r1: int, a0: int, a1: int) -> int:
    """Queue a node with its stretches of the row list and the action list, unless one is empty."""
    stack[top, 0], stack[top, 1], stack[top, 2], stack[top, 3], stack[top, 4] = node, r0, r1, a0, a1
    return top + (r0 < r1 and a0 < a1)


@compiled(inline="always")
def _divide(nodes: Nodes, node: int, values: Floats, members: Indices) -> int:
    """Move to the front the members that go left, and count them."""
    threshold, gap_goes_left = nodes.value[node], nodes.gap_goes_left[node]
    text_split = nodes.text_split[node]
    count = np.uint64(0)
    for i in range(len(members)):
        member = members[i]
        value = values[member]
        if np.isnan(value):
            goes_left = gap_goes_left
        elif text_split < 0:
            goes_left = value <= threshold
        else:
            goes_left = nodes.code_goes_left[text_split, np.uint8(value)]
        # Swapping every time is faster than a branch that cannot be predicted.
        members[i] = members[count]
        members[count] = member
        count += np.uint64(goes_left)
    return np.int64(count)  # type: ignore[return-value]


@compiled(inline="always")
def _add_leaf(
    value: float,
    rows: Indices,
    actions: Indices,
    out: Floats,
    for_all_actions: Floats,
    addend: Floats,
) -> None:
    if len(actions) == len(addend):
        for row in rows:
            for_all_actions[row] += value
    elif len(actions) * VECTOR_GAIN < len(addend):
        for row in rows:
            for action in actions:
                out[row, action] += value
    else:
        addend[:] = 0.0
        for action in actions:
            addend[action] = value
        for row in rows:
            for i in range(len(addend)):
                out[row, i] += addend[i]
