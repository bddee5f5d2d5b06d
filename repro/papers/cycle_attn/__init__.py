"""Wu et al. 2019: German captions from the image and a generated English caption, with a cycle loss."""
