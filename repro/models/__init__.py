"""Chainer chains that follow the papers' equations."""
