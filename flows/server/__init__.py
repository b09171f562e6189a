"""The Prefect server that a flow runs on: finding or starting it, and noticing dead runs."""
