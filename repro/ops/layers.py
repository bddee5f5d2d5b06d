"""The operations around the recurrences: embeddings, linear layers, pointwise functions and the losses."""

from collections.abc import Sequence

import numpy as np

from repro.framework import Array
from repro.ops.kernels import inverse
from repro.ops.node import Operation


class EmbedAndProject(Operation):
    """table[tokens] @ weights.T + bias, for tokens (rows,) on the host, once for each distinct token.

    Its inputs are the table, and then the weights and the biases of one projection or two. Given
    tokens (rows, 2), column k goes through projection k.
    """

    def __init__(self, tokens: np.ndarray) -> None:
        self.tokens = tokens
        self.count = tokens[0].size  # of projections

    def forward(self, *inputs: Array) -> Sequence[Array]:
        kernels = self.kernels
        table, *layers = inputs
        count = self.count
        if count == 1:
            self.weights, bias = layers
        else:
            self.weights = kernels.join(*layers[:2])
            bias = kernels.join(*layers[2:])
        occurs = np.zeros(len(table), bool)
        occurs[self.tokens] = True
        (distinct,) = occurs.nonzero()
        places = inverse(distinct, len(table))
        # A group is a distinct token under one projection.
        groups = (places[self.tokens] * count + np.arange(count)).ravel()
        starts = np.bincount(groups + 1, minlength=len(distinct) * count + 1).cumsum()
        members = groups.astype(np.min_scalar_type(len(starts))).argsort(kind="stable")  # by radix sort
        distinct, groups, self.places, self.members, self.starts = kernels.upload(
            table, distinct, groups, places, members, starts
        )
        self.embedded = kernels.take_rows(table, distinct)
        projected = kernels.product(self.embedded, self.weights.T, bias).reshape(-1, len(bias) // count)
        return (kernels.take_rows(projected, groups).reshape(*self.tokens.shape, -1),)

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        kernels = self.kernels
        rows = upstream[0].reshape(self.tokens.size, -1)
        d_projected = kernels.sum_by_group(rows, self.members, self.starts).reshape(len(self.embedded), -1)
        d_table = kernels.take_rows(kernels.product(d_projected, self.weights), self.places)
        d_weights = kernels.product(d_projected.T, self.embedded)
        d_bias = kernels.column_sums(d_projected)
        if self.count == 1:
            return d_table, d_weights, d_bias
        half = rows.shape[1]
        return d_table, d_weights[:half], d_weights[half:], d_bias[:half], d_bias[half:]


class Linear(Operation):
    """x @ weights.T + bias, along the last axis."""

    def forward(self, *inputs: Array) -> Sequence[Array]:
        x, self.weights, bias = inputs
        self.shape = x.shape
        self.rows = x.reshape(-1, x.shape[-1])
        return (self.kernels.product(self.rows, self.weights.T, bias).reshape(*x.shape[:-1], -1),)

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        kernels = self.kernels
        d_y = upstream[0].reshape(len(self.rows), -1)
        d_x = kernels.product(d_y, self.weights).reshape(self.shape) if 0 in wanted else None
        return d_x, kernels.product(d_y.T, self.rows), kernels.column_sums(d_y)


class Add(Operation):
    def forward(self, *inputs: Array) -> Sequence[Array]:
        return (inputs[0] + inputs[1],)

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        return upstream[0], upstream[0]


class Tanh(Operation):
    """Of a matrix."""

    def forward(self, *inputs: Array) -> Sequence[Array]:
        self.y = self.kernels.xp.tanh(inputs[0])
        return (self.y,)

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        return (self.kernels.tanh_gradient(self.y, upstream[0]),)


class Masked(Operation):
    """x * mask, for a constant mask."""

    def forward(self, *inputs: Array) -> Sequence[Array]:
        x, self.mask = inputs
        return (x * self.mask,)

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        return upstream[0] * self.mask, None


class WeightedMean(Operation):
    """Of each memory's slots (B, S, D), by constant weights (B, S)."""

    def forward(self, *inputs: Array) -> Sequence[Array]:
        values, self.weights = inputs
        return (self.kernels.batched_product(self.weights[:, None], values).reshape(len(values), -1),)

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        return self.weights[:, :, None] * upstream[0][:, None], None


class WordLoss(Operation):
    """The sum over rows of word weight * -log softmax(state @ weights.T + bias)[target]."""

    def __init__(self, targets: np.ndarray, word_weights: np.ndarray) -> None:
        self.targets = targets
        self.word_weights = word_weights

    def forward(self, *inputs: Array) -> Sequence[Array]:
        kernels = self.kernels
        self.states, self.weights, bias = inputs
        # The errors are the logits' gradient, but for a row's scale.
        self.errors, self.totals, costs = kernels.cross_entropy(self.states, self.weights, bias, self.targets)
        self.word_weights = kernels.send(bias, self.word_weights)
        return (kernels.column_sums(costs * self.word_weights),)

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        kernels = self.kernels
        scale = (upstream[0] * self.word_weights / self.totals)[:, None]
        d_states = kernels.product(self.errors, self.weights)
        d_states *= scale
        return (
            d_states,
            kernels.product(self.errors.T, self.states * scale),
            kernels.batched_product(scale.T, self.errors)[0],
        )


class CycleLoss(Operation):
    """Eq. 12, as `cycle_loss` in `models/cycle_attn.py` defines it."""

    def __init__(self, squared: bool) -> None:
        self.squared = squared

    def forward(self, *inputs: Array) -> Sequence[Array]:
        direct, self.over_words, self.word_regions = inputs
        indirect = self.kernels.batched_product(self.over_words, self.word_regions)
        loss, self.gradient = self.kernels.cycle_distance(direct, indirect, self.squared)
        return (loss,)

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        multiply = self.kernels.batched_product
        d_direct, d_indirect = self.gradient(*upstream)
        d_regions = multiply(self.over_words.swapaxes(1, 2), d_indirect) if 2 in wanted else None
        return d_direct, multiply(d_indirect, self.word_regions.swapaxes(1, 2)), d_regions
