"""The choice of a search's next hypotheses, on the device."""

import numpy as np

from repro.framework import to_host
from repro.models.decoder import Beams, SearchRule
from repro.models.packing import Step
from repro.ops.gpu.compiling import Kernel
from repro.ops.stepper import FusedStepper

STEPS_AT_ONCE = 4  # more would spare the host some waits, and extend more images that are done

# `Stepper.extend`, with a block for each image. A candidate's place is the number of those before it.
# `beams` has the three fields of `Beams`, for each step and image.
_extend = Kernel(
    "extend",
    "const T* found, double* beams, int* words, int* parents, int width, int count, int end, int banned",
    """
    const double* last = beams + (row - gridDim.x) * 3 * width;
    double* next = beams + row * 3 * width;
    const T* own = found + (long long)rank * width * 2 * count;
    auto word_of = [&](int j) { return (int)own[j / count * 2 * count + j % count]; };
    auto cost_of = [&](int j) {
        int k = j / count;
        bool barred = last[k] == end || word_of(j) == banned;
        double before = barred ? -(double)MINUS_INFINITY : last[2 * width + k];
        double cost = before - own[(2 * k + 1) * count + j % count];
        return cost == cost ? cost : (double)MINUS_INFINITY;
    };
    EACH(j, width * count) {
        double cost = cost_of(j);
        int place = 0;
        for (int i = 0; i < width * count && place < width; i++) {
            double other = cost_of(i);
            place += other < cost || (other == cost && i < j);
        }
        if (place >= width) continue;
        int at = rank * width + place, rows = gridDim.x * width, parent = j / count;
        next[place] = words[at] = word_of(j);
        next[width + place] = parent;
        next[2 * width + place] = cost;
        parents[at] = rank * width + parent;
        parents[rows + at] = rows + rank * width + parent;
    }
    """,
)


class GpuStepper(FusedStepper):
    """Chooses the extensions on the device too, so that the host waits only once for several steps."""

    def rows_of(self, tokens: np.ndarray) -> np.ndarray:
        """The host does not know which words will come, so the table has them all."""
        if not self.filled:
            self.filled = len(self.project(self.embeddings, self.table))
        return tokens

    def _widened(self, last: Beams, width: int) -> Beams:
        """Fill the first beam with copies of infinite cost, so that the first step is like any other."""
        copies = np.zeros((self.images, width), int)
        self.keep(np.arange(self.images), copies)
        costs = np.where(np.arange(width) == 0, last.costs, np.inf)
        return Beams(last.words + copies, copies, costs)

    def extend(self, last: Beams, rule: SearchRule, most_steps: int) -> Beams:
        if last.words.shape[1] < rule.width:
            last = self._widened(last, rule.width)
        images, width = last.words.shape
        steps = min(STEPS_AT_ONCE, most_steps)
        history = self.xp.empty((1 + steps, images, len(last), width))
        history[0].set(np.stack(last, axis=1))  # from pageable memory, which is read at once
        run, words, parents, found = self.bind(last.words, rule.candidates)
        banned = -1 if rule.banned is None else rule.banned
        choose = _extend.bind(found, history, words, parents, width, found.shape[2], rule.end, banned)
        for step in range(1, 1 + steps):
            run()
            choose(Step(step * images, images))
        chosen, of, costs = to_host(history)[1:].transpose(2, 0, 1, 3).copy()
        return Beams(chosen.astype(np.int64), of.astype(np.int64), costs)
