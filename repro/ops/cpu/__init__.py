"""The CPU's kernels, in numba. Each function says here what it computes, and `gpu/` has one of its name.

Arrays are contiguous. A compiled kernel works on the rows from `first` to `last`, and lets go of the GIL.
"""
# ruff: noqa: F401

import numpy as xp

from repro.models.attentive_decoder import dropout_mask
from repro.ops.cpu.adam import ADAM_BLOCK, adam_update
from repro.ops.cpu.arrays import column_sums, join, send, sum_by_group, take_rows, to_float32, upload
from repro.ops.cpu.attention import attend, attend_gradient
from repro.ops.cpu.cells import (
    first_lstm_cell,
    gru_cell,
    gru_cell_gradient,
    lstm_cell,
    lstm_cell_gradient,
    tanh_gradient,
)
from repro.ops.cpu.convolution import Convolution, max_pool
from repro.ops.cpu.losses import OutputLayer, cross_entropy, cycle_distance
from repro.ops.cpu.products import PackedMatmul, batched_product, bind_batched, product
from repro.ops.cpu.threads import one_blas_thread
from repro.ops.stepper import FusedStepper as Stepper
