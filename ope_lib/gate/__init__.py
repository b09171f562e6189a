"""The gate: from a log and a study to rows that can be used, or to the reasons why not."""
