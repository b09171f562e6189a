"""Learning a policy from action scores. `ope_lib/learner.py` has the steps and their order."""
