"""The COCO toolkit's scores, from per-image statistics. Never imports Chainer."""
