"""Wu et al., section 2.3: a bidirectional GRU over the English caption."""

from repro.framework import Chain, F, L, Variable
from repro.models.attention import Memory
from repro.models.packing import Packing, Sentences
from repro.models.parameters import Random, normal, uniform_parameter


class GRUWeights(Chain):
    """One direction. Each array has the blocks of the reset gate, the update gate and the candidate."""

    def __init__(self, inputs: int, units: int, random: Random) -> None:
        super().__init__()
        with self.init_scope():
            self.W_input = uniform_parameter(random, 3 * units, inputs, fan_in=units)
            self.W_state = uniform_parameter(random, 3 * units, units, fan_in=units)
            self.b_input = uniform_parameter(random, 3 * units, fan_in=units)
            self.b_state = uniform_parameter(random, 3 * units, fan_in=units)


def _blocks(*arrays: Variable) -> list[Variable]:
    return [block for array in arrays for block in F.split_axis(array, 3, axis=0)]


class CaptionEncoder(Chain):
    def __init__(self, words: int, embedding: int, units: int, random: Random) -> None:
        super().__init__()
        self.units = units
        with self.init_scope():
            self.embed = L.EmbedID(words, embedding, normal(random, words, embedding))
            self.gru_forward = GRUWeights(embedding, units, random)
            self.gru_backward = GRUWeights(embedding, units, random)

    def forward(self, captions: Sentences) -> Memory:
        """Slot j is the state at token j + 1, which the English decoder's step j predicts."""
        packing = Packing.of(captions)
        directions = (self.gru_forward, self.gru_backward)
        embedded = self.embed(self.xp.asarray(packing.pack(captions, skip=1)))
        _, states = F.n_step_bigru(
            n_layers=1,
            dropout_ratio=0.0,
            hx=self.xp.zeros((2, len(captions), self.units), embedded.dtype),
            ws=[_blocks(gru.W_input, gru.W_state) for gru in directions],
            bs=[_blocks(gru.b_input, gru.b_state) for gru in directions],
            xs=F.split_axis(embedded, [step.first for step in packing.steps[1:]], axis=0),
        )
        longest_first = F.transpose_sequence(states)
        return Memory(F.pad_sequence([longest_first[i] for i in packing.order.argsort()]), packing.mask)
