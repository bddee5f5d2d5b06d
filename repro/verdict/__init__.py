"""Statistics only: estimates, cells and claims."""
