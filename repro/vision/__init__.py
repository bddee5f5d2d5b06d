"""Feature extraction: the weights, the ResNet, and the cache."""
