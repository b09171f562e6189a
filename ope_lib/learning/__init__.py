"""Learning a policy from action scores. `learning_pipeline.py` has the steps and their order."""
