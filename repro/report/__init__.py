"""Showing only: text, Markdown, CSV, LaTeX, figures and HTML."""
