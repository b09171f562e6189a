"""Candidates, and anything else that gives a number per row and action."""
