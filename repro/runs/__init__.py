"""The run folder, provenance and archives. Never imports Chainer."""
