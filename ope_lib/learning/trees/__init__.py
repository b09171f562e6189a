"""Policy trees: the best one on a grid, as plain data and as SQL."""

from ope_lib.learning.trees.fitting import best_tree
from ope_lib.learning.trees.grid import Grid
from ope_lib.learning.trees.tree import Node, Tree

__all__ = ["Grid", "Node", "Tree", "best_tree"]
