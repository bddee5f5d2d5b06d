"""One batched beam search for every model."""
