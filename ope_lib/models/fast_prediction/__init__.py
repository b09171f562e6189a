"""Score all actions at once, with the same results as an estimator's own predict."""
