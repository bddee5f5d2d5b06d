"""The run folder: its typed records, provenance and archives."""
