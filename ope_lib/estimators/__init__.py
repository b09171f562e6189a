"""Estimators: each is a formula over Rows. What a custom one needs is exported here."""

from ope_lib.estimators.rows import Rows
from ope_lib.inference.score import Score, mean, ratio

__all__ = ["Rows", "Score", "mean", "ratio"]
