"""Training and decoding one model: an English one, or a row of the table."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from repro.decoding.captions import Caption, write_captions
from repro.framework import Array, Variable, chainer
from repro.metrics.scoring import Validator
from repro.models.attentive_decoder import Memory
from repro.models.cycle_captioner import CycleCaptioner, Objective
from repro.papers.base import Captioner, CaptionTask, Job, Materials
from repro.progress import log
from repro.recipe.settings import Decode
from repro.text.vocabulary import Vocabulary
from repro.training.task import Batch, Example, shuffled_batches

Words = Sequence[str]
COLLAPSED = 0.5  # of the English decoder's CIDEr before the German training


class AttentionCaptioner(Captioner):
    """Its vocabularies are "words" and, if it reads English, "encoder" and "english"."""

    def __init__(
        self, network: CycleCaptioner, vocabularies: dict[str, Vocabulary], languages: list[str]
    ) -> None:
        self.network, self.vocabularies, self.languages = network, vocabularies, languages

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
            return write_captions(stepper, self.vocabularies["english"], "", decode)

    def memories(self, grid: Array, english: Sequence[Words]) -> list[Memory]:
        return self.network.memories(grid, [self.encode("encoder", words) for words in english])

    def given_english(self, grid: Array, english: Sequence[Words], decode: Decode) -> list[Caption]:
        with chainer.no_backprop_mode():
            stepper = self.network.decoder.stepper(self.memories(grid, english))
            return write_captions(stepper, self.vocabularies["words"], "", decode)

    def caption(self, features: Array, language: str, decode: Decode) -> list[Caption]:
        english = self.english(features, decode) if self.reads_english else []
        if language != self.languages[0]:
            return english
        return self.given_english(features, [caption.words for caption in english], decode)


class ImageTask(CaptionTask):
    """An English model, or Soft-Attn: the decoder attends to the image alone."""

    captioner: AttentionCaptioner

    def __init__(self, job: Job, captioner: AttentionCaptioner, materials: Materials) -> None:
        self.captioner, self.network, self.materials = captioner, captioner.network, materials
        self.job, self.recipe, self.data = job, materials.recipe, materials.datasets[job.datasets[0]]
        self.examples = [
            Example(name, captioner.encode("words", words)) for name, words in self.data.training_pairs()
        ]
        self.validator = Validator(self.data.references("val"), self.recipe.score.protocol)
        self.aim = Objective(self.recipe.model.dropout)

    def batches(self, epoch: int, random: np.random.Generator) -> list[Batch]:
        return shuffled_batches(self.examples, self.recipe.train.batch_size, random)

    def losses(self, batch: Batch, features: Array, random: np.random.Generator) -> dict[str, Variable]:
        source, english = ([example.helpers[i] for example in batch if example.helpers] for i in (0, 1))
        return self.network(
            features, [example.caption for example in batch], source, english, self.aim, random
        )

    def _english(self, images: Sequence[str]) -> list[Words]:
        return []

    def _captions(self, split: str, english: Sequence[Words] | None = None) -> list[Caption]:
        images = self.data.images(split)
        given = self._english(images) if english is None else english
        return self.materials.in_batches(
            images, lambda grid, part: self.captioner.given_english(grid, given[part], self.recipe.decode)
        )

    def validate(self) -> dict[str, float]:
        return {"cider": self.validator([caption.text for caption in self._captions("val")])}

    def test(self) -> dict[tuple[str, str], list[Caption]]:
        return {(self.data.language, ""): self._captions("test")}


class EnglishAidedTask(ImageTask):
    """Trans, Dual-Attn and Cycle-Attn: trained on the true English caption, tested on the generated one."""

    def __init__(
        self,
        job: Job,
        captioner: AttentionCaptioner,
        materials: Materials,
        upstream: AttentionCaptioner,
        cycle: bool,
    ) -> None:
        super().__init__(job, captioner, materials)
        self.upstream = upstream
        self.network.english.copyparams(upstream.network.decoder)
        settings = self.recipe.cycle
        self.aim = Objective(
            self.aim.dropout, cycle, settings.squared, settings.english if cycle else "fixed"
        )
        self.sees_images = self.network.sizes.sees_image
        self.translations, self.english_data = (materials.datasets[key] for key in job.also_reads)
        self.english_validator = Validator(self.english_data.references("val"), self.recipe.score.protocol)
        self._generated: dict[str, Words] = {}
        self.examples = self._with_english(self.examples)

    def _with_english(self, examples: Sequence[Example]) -> list[Example]:
        english: dict[str, Words] = dict(self.translations.training_pairs())
        if not self.sees_images and self.recipe.trans.trained_on == "generated-english":
            english = dict(zip(english, self._english(list(english)), strict=True))
        encode = self.captioner.encode
        return [
            Example(name, caption, (encode("encoder", english[name]), encode("english", english[name])))
            for name, caption, _ in examples
            if name in english
        ]

    def trainable(self) -> dict[str, Variable]:
        fixed = self.aim.english == "fixed"
        return {
            name: p for name, p in super().trainable().items() if not (fixed and name.startswith("/english/"))
        }

    def objective(self, losses: dict[str, Variable]) -> Variable:
        return sum(
            self.recipe.cycle.weight * loss if name == "cycle" else loss for name, loss in losses.items()
        )

    def _english(self, images: Sequence[str]) -> list[Words]:
        """Each image's caption is written once, unless the English decoder has learned since."""
        new = [name for name in images if name not in self._generated]
        captions = self.materials.in_batches(
            new, lambda grid, _: self.captioner.english(grid, self.recipe.decode)
        )
        self._generated |= {name: caption.words for name, caption in zip(new, captions, strict=True)}
        return [self._generated[name] for name in images]

    @cached_property
    def english_at_start(self) -> float:
        captions = self.materials.in_batches(
            self.english_data.images("val"),
            lambda grid, _: self.upstream.given_english(grid, [], self.recipe.decode),
        )
        return self.english_validator([caption.text for caption in captions])

    def validate(self) -> dict[str, float]:
        if self.aim.english != "fixed":
            self._generated.clear()
        english = [" ".join(words) for words in self._english(self.english_data.images("val"))]
        scores = super().validate() | {"english_cider": self.english_validator(english)}
        if self.aim.english != "fixed" and scores["english_cider"] < COLLAPSED * self.english_at_start:
            log.warning(
                f"{self.job.name}: the English decoder has collapsed, from a validation CIDEr of "
                f"{self.english_at_start:.3f} to {scores['english_cider']:.3f}. "
                'cycle.english = "fixed" or "joint" keeps it; see docs/departures.md.'
            )
        return scores

    def test(self) -> dict[tuple[str, str], list[Caption]]:
        true = [self.translations.splits["test"].get(name, [[]])[0] for name in self.data.images("test")]
        return super().test() | {(self.data.language, "true-english"): self._captions("test", true)}
