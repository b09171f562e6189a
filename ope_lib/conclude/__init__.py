"""From the totals of a run to its Result: intervals, verdicts and breakdowns."""
