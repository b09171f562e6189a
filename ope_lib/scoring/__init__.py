"""The pass that turns decisions into Rows, and Rows into totals that merge."""
