"""Replay a log to a policy that keeps learning, by doubly robust rejection sampling."""
