"""Caption files, splits, downloads and the demo's scenes."""
