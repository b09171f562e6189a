"""Views of a ResultFields: terminal, HTML and markdown."""
