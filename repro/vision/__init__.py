"""Images, the ResNet and the feature cache."""
