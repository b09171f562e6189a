"""Views of a Result: terminal, HTML and markdown."""
