"""The GPU's kernels, in CUDA. Each function computes what its namesake in `cpu/` does.

None may use atomicAdd: sums keep a fixed order, so that a seed repeats.
"""
# ruff: noqa: F401

from contextlib import nullcontext as one_blas_thread

from repro.framework import cuda
from repro.ops.gpu.adam import ADAM_BLOCK, adam_update
from repro.ops.gpu.arrays import column_sums, join, send, sum_by_group, take_rows, to_float32, upload
from repro.ops.gpu.attention import attend, attend_gradient
from repro.ops.gpu.cells import (
    first_lstm_cell,
    gru_cell,
    gru_cell_gradient,
    lstm_cell,
    lstm_cell_gradient,
    tanh_gradient,
)
from repro.ops.gpu.convolution import Convolution, max_pool
from repro.ops.gpu.dropout import dropout_mask
from repro.ops.gpu.losses import OutputLayer, cross_entropy, cycle_distance
from repro.ops.gpu.products import PackedMatmul, batched_product, bind_batched, product
from repro.ops.gpu.stepper import GpuStepper as Stepper

xp = cuda.cupy
