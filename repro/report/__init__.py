"""The comparison with the paper, in every format. Never imports Chainer."""
