"""The papers' networks in stock Chainer, equation by equation. They define every result.

Shapes: B captions, T steps, H units, S slots of a memory, D channels of a slot, A attention units.
"""
