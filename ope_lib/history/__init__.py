"""Studies that run again and again: their windows, their store, and the verdict across them."""
