"""The stages of a run, in order, and what may be skipped."""
