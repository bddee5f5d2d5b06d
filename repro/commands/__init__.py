"""What each command does, from plain values to typed results. `cli/` parses and prints."""
