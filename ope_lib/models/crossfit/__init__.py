"""Cross-fitting: sample the log, and fit each fold's models on the other folds."""
