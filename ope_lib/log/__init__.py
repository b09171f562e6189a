"""Tables that are read in batches, and the meaning of the values in them."""
