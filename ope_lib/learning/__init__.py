"""Learning a policy from action scores."""
