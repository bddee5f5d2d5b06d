"""The dropout mask that NumPy would draw, computed on the GPU from the state of NumPy's generator.

PCG64 is a linear congruential generator of 128 bits, so a thread can jump to its own place in the stream
(Brown 1994). Each state gives 64 bits, of which a float32 takes the low half and the next one the high half.
"""

import math

import numpy as np

from repro.framework import Array, cuda
from repro.models.parameters import Random
from repro.ops.gpu.compiling import THREADS, Kernel
from repro.ops.kernels import parts

_mask = Kernel(
    "dropout_mask",
    "T* mask, int size, float ratio, float scale, int buffered, Half buffer,"
    "Half state_high, Half state_low, Half increment_high, Half increment_low",
    """
    long long i = row * THREADS + threadIdx.x, draw = i - buffered;
    if (i >= size) return;
    unsigned int bits = buffer;
    if (draw >= 0) {
        Whole state = {state_high, state_low}, increment = {increment_high, increment_low};
        Whole multiplier = {0x2360ED051FC65DA4, 0x4385DF649FCCF645}, one = {0, 1};
        for (long long steps = draw / 2 + 1; steps; steps /= 2) {
            if (steps % 2) state = state * multiplier + increment;
            increment = (multiplier + one) * increment;
            multiplier = multiplier * multiplier;
        }
        Half folded = state.high ^ state.low, turn = state.high >> 58;
        bits = (folded >> turn | folded << (-turn & 63)) >> draw % 2 * 32;
    }
    mask[i] = (bits >> 8) * (1.0f / (1 << 24)) >= ratio ? scale : 0.0f;
    """,
    helpers="""
    typedef unsigned long long Half;
    struct Whole { Half high, low; };
    __device__ Whole operator+(Whole a, Whole b) {
        return {a.high + b.high + (a.low + b.low < a.low), a.low + b.low};
    }
    __device__ Whole operator*(Whole a, Whole b) {
        return {__umul64hi(a.low, b.low) + a.high * b.low + a.low * b.high, a.low * b.low};
    }
    """,
)


def dropout_mask(shape: tuple[int, ...], ratio: float, random: Random) -> Array:
    """Leaves the generator as NumPy's draw would."""
    generator = random.bit_generator
    assert isinstance(generator, np.random.PCG64)
    before = generator.state
    size = math.prod(shape)
    buffered = before["has_uint32"]
    halves = [*divmod(before["state"]["state"], 1 << 64), *divmod(before["state"]["inc"], 1 << 64)]
    mask = cuda.cupy.empty(shape, np.float32)
    scale = 1 / np.float32(1 - ratio)
    _mask(parts(size, THREADS), mask, size, ratio, scale, buffered, before["uinteger"], *halves)

    states, odd = divmod(size - buffered, 2)
    generator.advance(states)  # which also empties the buffer
    if odd:
        random.random(dtype=np.float32)
    return mask
