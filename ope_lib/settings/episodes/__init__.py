"""Episodes: decisions in sequence, each of which may change what the later ones face."""
