"""Training and decoding one model: an English one, or a row of the table."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.special import entr

from repro.data.corpus import Dataset
from repro.data.vocabulary import Vocabulary
from repro.framework import Array, Chain, Variable, chainer, to_host
from repro.metrics.scoring import Validator
from repro.models.attention import Memory
from repro.models.cycle_attn import CycleAttn, SoftAttn, Texts, cycle_loss
from repro.models.decoder import Decoder, Stepper
from repro.papers.base import Job
from repro.progress import PUBLIC, log
from repro.settings import Decode
from repro.training.captions import AttentionMaps, Caption, Captioner, Words, generate
from repro.training.task import Batch, Example, Task, shuffled_batches
from repro.vision.table import FeatureTable

COLLAPSED = 0.5  # of the English decoder's CIDEr before the German training
MOST_CACHED_BYTES = 1e9  # of English attention. Multi30K on a 14 x 14 grid takes 0.3 GB
IMAGES_AT_ONCE = 32


def entropy(attention: np.ndarray) -> np.ndarray:
    """Return the entropy of each distribution along the last axis, in nats. It is 0 at padding."""
    return entr(attention).sum(-1)


class EnglishAttention:
    """A fixed English decoder's attention over each image's regions, computed once for all epochs.

    A product's rounding depends on its batch, so the batches are the same in whichever epoch a run resumes.
    """

    def __init__(
        self, decoder: Decoder, captions: Mapping[str, np.ndarray], grids: Callable[[Sequence[str]], Array]
    ) -> None:
        self.xp = decoder.xp
        names = list(captions)
        ends = np.cumsum([0, *(len(caption) - 1 for caption in captions.values())]).tolist()
        self.rows = dict(zip(names, pairwise(ends), strict=True))
        regions = grids(names[:1]).shape[1]
        self.table = self.xp.zeros((ends[-1] + 1, regions), np.float32)  # the last row is for padding
        for start in range(0, len(names), IMAGES_AT_ONCE):
            batch = names[start : start + IMAGES_AT_ONCE]
            with chainer.no_backprop_mode():
                unrolled = decoder.unroll([Memory.whole(grids(batch))], [captions[name] for name in batch])
            padded = unrolled.attentions[0].array.reshape(-1, regions)
            words = self.xp.asarray(np.flatnonzero(unrolled.packing.mask))
            self.table[ends[start] : ends[start + len(batch)]] = padded[words]

    def __getitem__(self, images: Sequence[str]) -> Array:
        """(B, English, regions), with 0 at padding."""
        firsts, ends = np.array([self.rows[name] for name in images]).T[:, :, None]
        rows = firsts + np.arange((ends - firsts).max())
        return self.table.take(self.xp.asarray(np.where(rows < ends, rows, len(self.table) - 1)), axis=0)


class AttentionCaptioner(Captioner):
    """Its vocabularies are "words" and, if it reads English, "encoder" and "english"."""

    def __init__(self, network: SoftAttn, vocabularies: dict[str, Vocabulary], languages: list[str]) -> None:
        self.network = network
        self.vocabularies = vocabularies
        self.languages = languages

    @property
    def main_languages(self) -> list[str]:
        return self.languages[:1]

    @property
    def reads_english(self) -> bool:
        return "english" in self.vocabularies

    def encode(self, vocabulary: str, words: Words) -> np.ndarray:
        return self.vocabularies[vocabulary].encode(words, "")

    def english(self, grid: Array, decode: Decode) -> list[Caption]:
        with chainer.no_backprop_mode():
            stepper = self.network.english.stepper([Memory.whole(grid)])
            return generate(stepper, self.vocabularies["english"], "", decode)

    def memories(self, grid: Array, english: Sequence[Words]) -> list[Memory]:
        source = [self.encode("encoder", words) for words in english] if self.reads_english else []
        return self.network.memories(grid, source)

    def stepper(self, features: Array, sources: Sequence[Words]) -> Stepper:
        return self.network.decoder.stepper(self.memories(features, sources))

    def given_english(self, grid: Array, english: Sequence[Words], decode: Decode) -> list[Caption]:
        with chainer.no_backprop_mode():
            return generate(self.stepper(grid, english), self.vocabularies["words"], "", decode)

    def caption(self, features: Array, language: str, decode: Decode) -> list[Caption]:
        english = self.english(features, decode) if self.reads_english else []
        if language != self.languages[0]:
            return english
        return self.given_english(features, [caption.words for caption in english], decode)

    def attends_to_image(self, language: str) -> bool:
        return self.network.sees_image or language != self.languages[0]

    def attention_maps(
        self, features: Array, language: str, captions: Sequence[Words], decode: Decode
    ) -> AttentionMaps:
        sources: list[Words] = []
        with chainer.no_backprop_mode():
            if language == self.languages[0]:
                if self.reads_english:
                    sources = [caption.words for caption in self.english(features, decode)]
                tokens = [self.encode("words", words) for words in captions]
                unrolled = self.network.decoder.unroll(self.memories(features, sources), tokens)
            else:
                tokens = [self.encode("english", words) for words in captions]
                unrolled = self.network.english.unroll([Memory.whole(features)], tokens)
        weights = [to_host(attention.array) for attention in unrolled.attentions]
        regions = weights[0] if self.attends_to_image(language) else None
        return AttentionMaps(regions, weights[-1] if sources else None, sources)


class ImageTask(Task):
    """An English model, or Soft-Attn: the decoder attends to the image alone."""

    captioner: AttentionCaptioner

    def __init__(
        self, job: Job, captioner: AttentionCaptioner, datasets: Mapping[str, Dataset], features: FeatureTable
    ) -> None:
        super().__init__(job.recipe, captioner, datasets, features)
        self.job = job
        self.dataset = datasets[job.datasets[0]]
        self.validator = Validator(
            self.dataset.references("val"), self.recipe.score.protocol, self.dataset.language
        )

    @cached_property
    def examples(self) -> list[Example]:
        pairs = self.dataset.training_pairs()
        return [Example(name, self.captioner.encode("words", words)) for name, words in pairs]

    def trainable(self) -> Chain:
        return self.network.trainable()

    def objective(self, losses: dict[str, Variable]) -> Variable:
        return self.network.objective(losses)

    def batches(self, epoch: int, random: np.random.Generator) -> list[Batch]:
        return shuffled_batches(self.examples, self.recipe.train.batch_size, random)

    def losses(self, batch: Batch, features: Array, random: np.random.Generator) -> dict[str, Variable]:
        return self.network(features, Texts([example.caption for example in batch]), random)

    def _english(self, images: Sequence[str]) -> list[Words]:
        return []

    def _captions(self, split: str, english: Sequence[Words] | None = None) -> list[Caption]:
        images = self.dataset.images(split)
        given = self._english(images) if english is None else english
        return self.in_batches(
            images, lambda grid, part: self.captioner.given_english(grid, given[part], self.recipe.decode)
        )

    def validate(self) -> dict[str, float]:
        return {"cider": self.validator([caption.text for caption in self._captions("val")])}

    def test(self) -> dict[tuple[str, str], list[Caption]]:
        return {(self.dataset.language, ""): self._captions("test")}


class EnglishAidedTask(ImageTask):
    """Trans, Dual-Attn and Cycle-Attn: trained on the true English caption, tested on the generated one."""

    def __init__(
        self,
        job: Job,
        captioner: AttentionCaptioner,
        datasets: Mapping[str, Dataset],
        features: FeatureTable,
        upstream: AttentionCaptioner | None,
    ) -> None:
        super().__init__(job, captioner, datasets, features)
        self.upstream = upstream
        if upstream:
            self.network.english.copyparams(upstream.network.decoder)
        self.sees_images = self.network.sees_image
        self.english_learns = self.trainable() is self.network
        self.translations, self.english_data = (datasets[key] for key in job.also_reads)
        self.english_validator = Validator(
            self.english_data.references("val"), self.recipe.score.protocol, self.english_data.language
        )
        self._generated: dict[str, Words] = {}

    @cached_property
    def english_attention(self) -> EnglishAttention | None:
        """None where no loss reads it, where it changes, or where it would take too much memory."""
        captions = {example.image: example.helpers[1] for example in self.examples}
        size = 4 * sum(map(len, captions.values())) * self.features.regions
        if not isinstance(self.network, CycleAttn) or self.english_learns or size > MOST_CACHED_BYTES:
            return None
        return EnglishAttention(self.network.english, captions, self.features.__getitem__)

    def losses(self, batch: Batch, features: Array, random: np.random.Generator) -> dict[str, Variable]:
        images, target, helpers = zip(*batch, strict=True)
        source, english = zip(*helpers, strict=True)
        attention = self.english_attention[images] if self.english_attention else None
        return self.network(features, Texts(target, source, english, attention), random)

    @cached_property
    def examples(self) -> list[Example]:
        english: dict[str, Words] = dict(self.translations.training_pairs())
        if not self.sees_images and self.recipe.trans.trained_on == "generated-english":
            english = dict(zip(english, self._english(list(english)), strict=True))
        encode = self.captioner.encode
        return [
            Example(
                name,
                encode("words", words),
                (encode("encoder", english[name]), encode("english", english[name])),
            )
            for name, words in self.dataset.training_pairs()
            if name in english
        ]

    def _english(self, images: Sequence[str]) -> list[Words]:
        """Each image's caption is written once, unless the English decoder has learned since."""
        new = [name for name in images if name not in self._generated]
        captions = self.in_batches(new, lambda grid, _: self.captioner.english(grid, self.recipe.decode))
        self._generated |= {name: caption.words for name, caption in zip(new, captions, strict=True)}
        return [self._generated[name] for name in images]

    @cached_property
    def english_at_start(self) -> float:
        """The upstream model's validation CIDEr, which a checkpoint's English decoder may have left."""
        upstream = self.upstream or self.captioner
        captions = self.in_batches(
            self.english_data.images("val"),
            lambda grid, _: upstream.caption(grid, self.english_data.language, self.recipe.decode),
        )
        return self.english_validator([caption.text for caption in captions])

    def validate(self) -> dict[str, float]:
        if self.english_learns:
            self._generated.clear()
        english = [" ".join(words) for words in self._english(self.english_data.images("val"))]
        scores = super().validate() | {"english_cider": self.english_validator(english)}
        if self.english_learns and scores["english_cider"] < COLLAPSED * self.english_at_start:
            log.warning(
                f"{self.job.name}: the English decoder has collapsed, from a validation CIDEr of "
                f"{self.english_at_start:.3f} to {scores['english_cider']:.3f}. "
                'cycle.english = "fixed" or "joint" keeps it; see docs/departures.md.',
                extra=PUBLIC,
            )
        return scores

    def test(self) -> dict[tuple[str, str], list[Caption]]:
        true = [self.translations.splits["test"].get(name, [[]])[0] for name in self.dataset.images("test")]
        return super().test() | {(self.dataset.language, "true-english"): self._captions("test", true)}

    def _attentions(self, images: Sequence[str]) -> list[np.ndarray]:
        """Return Eq. 12's three attentions, given each test image's reference and its true English."""
        german = self.dataset.splits["test"]
        english = self.translations.splits["test"]
        target, source, helper = (
            [self.captioner.encode(vocabulary, text[name][0]) for name in images]
            for vocabulary, text in (("words", german), ("encoder", english), ("english", english))
        )
        with chainer.no_backprop_mode():
            attentions = self.network.attentions(self.features[images], Texts(target, source, helper))
        return [to_host(attention.array) for attention in attentions]

    def test_losses(self) -> dict[str, float]:
        """Measure Eq. 12 and its controls, as means over the test images.

        Flat attention is close to everything, so a small distance alone shows no alignment. The controls are
        each attention's entropy, the distance that uniform attention over the regions would have, and the
        distance by way of another image's English attention.
        """
        names = [name for name in self.dataset.splits["test"] if name in self.translations.splits["test"]]
        if not (self.sees_images and len(names) > 1):
            return {}
        totals: dict[str, float] = defaultdict(float)
        for part in np.array_split(names, max(1, len(names) // IMAGES_AT_ONCE)):
            direct, over_words, word_regions = self._attentions(part.tolist())
            german_mask = direct.sum(-1) > 0
            english_mask = word_regions.sum(-1) > 0
            uniform = (german_mask[:, :, None] * np.ones_like(direct)) / direct.shape[-1]
            # The next image's English words, repeated or cut to this image's number of them.
            steps = np.arange(english_mask.shape[1]) % np.roll(english_mask.sum(1), -1)[:, None]
            other = np.take_along_axis(np.roll(word_regions, -1, axis=0), steps[:, :, None], axis=1)
            measures = {
                "cycle": cycle_loss(direct, over_words, word_regions, squared=False).array,
                "cycle_uniform": cycle_loss(uniform, over_words, word_regions, squared=False).array,
                "cycle_other_image": cycle_loss(direct, over_words, other, squared=False).array,
                "entropy_regions": np.mean(entropy(direct).sum(1) / german_mask.sum(1)),
                "entropy_words": np.mean(entropy(over_words).sum(1) / german_mask.sum(1)),
                "entropy_english": np.mean(entropy(word_regions).sum(1) / english_mask.sum(1)),
            }
            for name, mean in measures.items():
                totals[name] += float(mean) * len(part) / len(names)
        return dict(totals)
