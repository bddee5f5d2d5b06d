"""The six rows, and the two English models that they share."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np

from repro.data.corpus import Dataset
from repro.data.multi30k import needed_files
from repro.data.vocabulary import UNKNOWN, Vocabulary, frequent_words
from repro.models.cycle_attn import CycleAttn, DualAttn, Sizes, SoftAttn, Trans
from repro.models.parameters import initialise_as_in_chainer
from repro.papers.base import Corpus, CorpusSource, Job, Paper, TrainingData
from repro.papers.cycle_attn.corpus import Multi30KCounts, read_corpus, task_and_language
from repro.papers.cycle_attn.settings import CycleRecipe
from repro.papers.cycle_attn.task import AttentionCaptioner, EnglishAidedTask, ImageTask
from repro.papers.reported import Reported
from repro.store.figures import AttentionExample
from repro.store.paper import Claim


class Row(NamedTuple):
    network: type[SoftAttn]
    english: str | None = None  # the model that writes its English


ROWS = {
    "trans": Row(Trans, "english"),
    "soft-attn": Row(SoftAttn),
    "dual-attn": Row(DualAttn, "english"),
    "cycle-attn": Row(CycleAttn, "english"),
    "dual-attn+": Row(DualAttn, "english+"),
    "cycle-attn+": Row(CycleAttn, "english+"),
}
FIGURE_ROWS, FIGURE_IMAGES = ("dual-attn+", "cycle-attn+"), 3


class CycleAttnPaper(Paper):
    name = "cycle-attn"
    recipe_type = CycleRecipe
    reported_type = Reported[Multi30KCounts]

    def jobs(self, recipe: CycleRecipe) -> dict[str, Job]:
        helper, target = recipe.data.languages
        keys = {"english": helper, "english+": f"{helper}+"}
        jobs = {name: Job(name, {helper: key}, is_row=False, kind="SoftAttn") for name, key in keys.items()}
        for name, (network, english) in ROWS.items():
            also_reads = (helper, keys[english]) if english else ()
            jobs[name] = Job(name, {target: target}, also_reads, english, kind=network.__name__)
        return jobs

    def text_files(self, recipe: CycleRecipe, keys: Collection[str]) -> list[list[str]]:
        return [names for key in keys for names in needed_files(recipe.data.folder, *task_and_language(key))]

    def read(self, recipe: CycleRecipe, keys: Collection[str], source: CorpusSource) -> Corpus:
        return read_corpus(recipe, keys, source, self.reported.data)

    def vocabularies(
        self, recipe: CycleRecipe, job: Job, datasets: Mapping[str, Dataset]
    ) -> dict[str, Vocabulary]:
        return {
            name: Vocabulary.build(
                frequent_words(datasets[key].training_captions(), recipe.text.min_count), UNKNOWN
            )
            for name, key in zip(("words", "encoder", "english"), job.datasets, strict=False)
        }

    def captioner(
        self,
        recipe: CycleRecipe,
        job: Job,
        vocabularies: dict[str, Vocabulary],
        channels: int,
        random: np.random.Generator,
    ) -> AttentionCaptioner:
        model, languages = recipe.model, list(job.tests)
        sizes = Sizes(channels, model.units, model.attention, model.encoder, len(vocabularies["words"]))
        if job.needs:
            sizes = sizes._replace(
                english_words=len(vocabularies["english"]), encoder_words=len(vocabularies["encoder"])
            )
            languages.append(recipe.data.languages[0])
        kind, cycle = ROWS[job.name].network if job.is_row else SoftAttn, recipe.cycle
        options = (cycle.weight, cycle.squared, cycle.english) if kind is CycleAttn else ()
        network = kind(sizes, model.dropout, random, *options)
        if model.start_values == "chainer":
            initialise_as_in_chainer(network, random)
        return AttentionCaptioner(network, vocabularies, languages)

    def task(
        self,
        job: Job,
        captioner: AttentionCaptioner,
        data: TrainingData,
        upstream: AttentionCaptioner | None,
    ) -> ImageTask:
        if upstream is None:
            return ImageTask(job, captioner, data)
        return EnglishAidedTask(job, captioner, data, upstream)

    def claims(self, recipe: CycleRecipe) -> list[Claim]:
        return [claim.filled(language=recipe.data.languages[1]) for claim in self.reported.claims]

    def attention_examples(
        self,
        data: TrainingData,
        load: Callable[[str], AttentionCaptioner | None],
        random: np.random.Generator,
    ) -> list[AttentionExample]:
        """Fig. 3: where each model looks as it predicts the rarest known word of a German reference."""
        models = {row: model for row in FIGURE_ROWS if (model := load(row))}
        if not models:
            return []
        recipe, language = data.recipe, data.recipe.data.languages[1]
        test = data.datasets[language].splits["test"]
        names = [list(test)[i] for i in random.permutation(len(test))[:FIGURE_IMAGES]]
        grid = data.features[names]
        examples = [
            AttentionExample(
                image=name, language=language, words=test[name][0], word=0, maps={}, thumbnail=None
            )
            for name in names
        ]
        for row, model in models.items():
            maps = model.attention_maps(
                grid, language, [example.words for example in examples], recipe.decode
            ).regions
            assert maps is not None
            for example, weights in zip(examples, maps, strict=True):
                ids = model.encode("words", example.words)
                known = ids[1:-1] * (ids[1:-1] != model.vocabularies["words"].unknown)  # ids rise with rarity
                example.word = int(known.argmax())
                example.maps[row] = weights[example.word].astype(float).round(5).tolist()
        return examples
