"""The rule for intervals and verdicts that new runs are given. Each run keeps its own, in paper.json."""

RULE = {"version": 1, "resamples": 1000, "seed": 0}
