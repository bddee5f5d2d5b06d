"""Training and decoding one model: an English one, or a row of the table."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.special import entr

from repro.data.corpus import Dataset
from repro.data.vocabulary import Vocabulary
from repro.framework import Array, inference_mode, seeded, to_host
from repro.metrics.scoring import Validator
from repro.models.attention import Memory
from repro.models.cycle_attn import CycleAttn, Sizes, SoftAttn, Texts, cycle_loss
from repro.models.decoder import Decoder, Stepper
from repro.models.parameters import Random, initialise_as_in_chainer, trained_parameters
from repro.progress import PUBLIC, log
from repro.settings import Decode
from repro.training.captions import AttentionMaps, Caption, Captioner, Words, generate
from repro.training.task import Batch, Example, Job, Task, shuffled_batches
from repro.vision.feature_cache import FeatureTable
from repro.vision.weights import ARCHITECTURES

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
            with inference_mode():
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
        with inference_mode():
            stepper = self.network.english.stepper([Memory.whole(grid)])
            return generate(stepper, self.vocabularies["english"], "", decode)

    def memories(self, grid: Array, english: Sequence[Words]) -> list[Memory]:
        source = [self.encode("encoder", words) for words in english] if self.reads_english else []
        return self.network.memories(grid, source)

    def stepper(self, features: Array, sources: Sequence[Words]) -> Stepper:
        return self.network.decoder.stepper(self.memories(features, sources))

    def given_english(self, grid: Array, english: Sequence[Words], decode: Decode) -> list[Caption]:
        with inference_mode():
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
        with inference_mode():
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


def _build(kind: type[SoftAttn], job: Job, sizes: Sizes, random: Random) -> SoftAttn:
    cycle = job.recipe.cycle
    options = (cycle.weight, cycle.squared, cycle.english) if issubclass(kind, CycleAttn) else ()
    with seeded(random):
        return kind(sizes, job.recipe.model.dropout, random, *options)


def _start_as_in_chainer(network: SoftAttn, job: Job, sizes: Sizes) -> None:
    """Give it the values of the paper's own network, so that a layer of the user's shifts and loses none."""
    random = job.random(0)
    shipped = _build((job.base or job).network, job, sizes, random)
    initialise_as_in_chainer(shipped, random)
    own = dict(network.namedparams(include_uninit=False))
    for name, parameter in shipped.namedparams():
        if name in own and own[name].shape == parameter.shape:
            own[name].copydata(parameter)


class AttentionTask(Task):
    """An English model, or a row. A row that reads English trains on the true one, and tests on its own."""

    captioner: AttentionCaptioner

    def __init__(
        self,
        job: Job,
        captioner: AttentionCaptioner,
        datasets: Mapping[str, Dataset],
        features: FeatureTable,
        upstream: AttentionCaptioner | None,
    ) -> None:
        super().__init__(job, captioner, datasets, features, upstream)
        (self.dataset,) = self.datasets.values()
        self.sees_images = self.network.sees_image
        self.reads_english = captioner.reads_english
        if not self.reads_english:
            return
        self.upstream = upstream
        if upstream:
            self.network.english.copyparams(upstream.network.decoder)
        self.english_learns = bool(trained_parameters(self.network.english))
        self.translations, self.english_data = (datasets[key] for key in job.also_reads)
        self.english_validator = Validator(
            self.english_data.references("val"), self.recipe.score.protocol, self.english_data.language
        )
        self._generated: dict[str, Words] = {}

    @classmethod
    def untrained(cls, job: Job, vocabularies: dict[str, Vocabulary]) -> AttentionCaptioner:
        model = job.recipe.model
        channels = ARCHITECTURES[job.recipe.vision.architecture].channels
        languages = list(job.tests)
        sizes = Sizes(channels, model.units, model.attention, model.encoder, len(vocabularies["words"]))
        if job.upstream:
            languages += job.upstream.tests
            sizes = sizes._replace(
                english_words=len(vocabularies["english"]), encoder_words=len(vocabularies["encoder"])
            )
        network = _build(job.network, job, sizes, job.random(0))
        if model.start_values == "chainer":
            _start_as_in_chainer(network, job, sizes)
        if job.upstream and job.upstream.recipe.model != model:  # a variant's English has its base's sizes
            english = cls.untrained(job.upstream, {"words": vocabularies["english"]}).network.decoder
            resized = dict(english.namedparams())
            for name, parameter in network.english.namedparams():
                parameter.cleargrad()
                parameter.array = resized[name].array
        return AttentionCaptioner(network, vocabularies, languages)

    @cached_property
    def english_attention(self) -> EnglishAttention | None:
        """None where no loss reads it, where it changes, or where it would take too much memory."""
        captions = {example.image: example.helpers[1] for example in self.examples}
        size = 4 * sum(map(len, captions.values())) * self.features.regions
        if not isinstance(self.network, CycleAttn) or self.english_learns or size > MOST_CACHED_BYTES:
            return None
        return EnglishAttention(self.network.english, captions, self.features.__getitem__)

    def batches(self, epoch: int, random: Random) -> list[Batch]:
        return shuffled_batches(self.examples, self.recipe.train.batch_size, random)

    def inputs(self, batch: Batch, features: Array, random: Random) -> tuple[Array, Texts, Random]:
        images, target, helpers = zip(*batch, strict=True)
        if not self.reads_english:
            return features, Texts(target), random
        source, english = zip(*helpers, strict=True)
        attention = self.english_attention[images] if self.english_attention else None
        return features, Texts(target, source, english, attention), random

    @cached_property
    def examples(self) -> list[Example]:
        encode = self.captioner.encode
        if not self.reads_english:
            return [Example(name, encode("words", words)) for name, words in self.dataset.training_pairs()]
        english: dict[str, Words] = dict(self.translations.training_pairs())
        if not self.sees_images and self.recipe.trans.trained_on == "generated-english":
            english = dict(zip(english, self._english(list(english)), strict=True))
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

    def _captions(self, split: str, english: Sequence[Words] = ()) -> list[Caption]:
        """Without `english`, a row that reads English writes its own."""
        images = self.dataset.images(split)
        if self.reads_english and not english:
            english = self._english(images)
        return self.in_batches(
            images, lambda grid, part: self.captioner.given_english(grid, english[part], self.recipe.decode)
        )

    def validate(self) -> dict[str, float]:
        scores = {"english_cider": self._validate_english()} if self.reads_english else {}
        (validator,) = self.validators.values()
        return {"cider": validator([caption.text for caption in self._captions("val")]), **scores}

    def _validate_english(self) -> float:
        if self.english_learns:
            self._generated.clear()
        english = [" ".join(words) for words in self._english(self.english_data.images("val"))]
        cider = self.english_validator(english)
        if self.english_learns and cider < COLLAPSED * self.english_at_start:
            log.warning(
                f"{self.job.name}: the English decoder has collapsed, from a validation CIDEr of "
                f"{self.english_at_start:.3f} to {cider:.3f}. "
                'cycle.english = "fixed" or "joint" keeps it; see docs/departures.md.',
                extra=PUBLIC,
            )
        return cider

    def test(self) -> dict[tuple[str, str], list[Caption]]:
        captions = {(self.dataset.language, ""): self._captions("test")}
        if self.reads_english:
            translated = self.translations.splits["test"]
            true = [translated.get(name, [[]])[0] for name in self.dataset.images("test")]
            captions[self.dataset.language, "true-english"] = self._captions("test", true)
        return captions

    def _attentions(self, images: Sequence[str]) -> list[np.ndarray]:
        """Return Eq. 12's three attentions, given each test image's reference and its true English."""
        german = self.dataset.splits["test"]
        english = self.translations.splits["test"]
        target, source, helper = (
            [self.captioner.encode(vocabulary, text[name][0]) for name in images]
            for vocabulary, text in (("words", german), ("encoder", english), ("english", english))
        )
        with inference_mode(), seeded(self.job.random(0), self.features.device):
            attentions = self.network.attentions(self.features[images], Texts(target, source, helper))
        return [to_host(attention.array) for attention in attentions]

    def test_losses(self) -> dict[str, float]:
        """Measure Eq. 12 and its controls, as means over the test images.

        Flat attention is close to everything, so a small distance alone shows no alignment. The controls are
        each attention's entropy, the distance that uniform attention over the regions would have, and the
        distance by way of another image's English attention.
        """
        if not (self.reads_english and self.sees_images):
            return {}
        names = [name for name in self.dataset.splits["test"] if name in self.translations.splits["test"]]
        if len(names) < 2:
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
