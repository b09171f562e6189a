"""Kernel ridge stacked on the default model, and its refinement for each candidate."""
