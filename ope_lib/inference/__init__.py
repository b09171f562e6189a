"""From per-row scores to intervals, written once for every estimator."""
