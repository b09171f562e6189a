"""Inspect a log and draft a commented study file for it."""

from ope_lib.draft.text import draft_study

__all__ = ["draft_study"]
