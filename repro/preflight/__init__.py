"""Before a run: what is missing, fetching it, the self-check, and the estimate."""
