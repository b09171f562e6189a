"""The data gate: rules declared once, and the pass that holds every row to them."""
