"""Numbers and names as they appear in sentences, in messages and reports alike."""
