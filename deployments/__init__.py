"""The ways in: the `ope` command, serving and example studies."""
