"""The benchmark's PyTorch peer, and the inputs that both sides get."""
