"""The six rows, and the two English models that they share."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from repro.data.corpus import Dataset
from repro.data.multi30k import needed_files
from repro.data.vocabulary import UNKNOWN, Vocabulary, frequent_words
from repro.framework import Array
from repro.models.cycle_attn import CycleAttn, DualAttn, SoftAttn, Trans
from repro.papers.base import Corpus, CorpusSource, Paper, Reported
from repro.papers.cycle_attn.corpus import Multi30KCounts, read_corpus, task_and_language
from repro.papers.cycle_attn.settings import CycleRecipe
from repro.papers.cycle_attn.task import AttentionCaptioner, AttentionTask, entropy
from repro.store.records import AttentionExample, Claim
from repro.training.task import Job


class Row(NamedTuple):
    network: type[SoftAttn]
    english: str | None = None  # the model that writes its English
    stream: str = ""  # the row whose initialisation, batches and dropout it shares


ROWS = {
    "trans": Row(Trans, "english"),
    "soft-attn": Row(SoftAttn),
    "dual-attn": Row(DualAttn, "english"),
    "cycle-attn": Row(CycleAttn, "english", stream="dual-attn"),
    "dual-attn+": Row(DualAttn, "english+"),
    "cycle-attn+": Row(CycleAttn, "english+", stream="dual-attn+"),
}
FIGURE_ROWS = ("dual-attn+", "cycle-attn+"), ("dual-attn", "cycle-attn")  # the paper's, and else these
FIGURE_IMAGES = 3
TINY = ["model.units=6", "model.attention=5", "model.encoder=4", "vision.grid=2", "train.batch_size=4"]


class CycleAttnPaper(Paper):
    name = "cycle-attn"
    recipe_type = CycleRecipe
    reported_type = Reported[Multi30KCounts]
    task_type = AttentionTask
    probes = [  # noqa: RUF012
        TINY,
        [*TINY, "cycle.english=joint", "cycle.squared=true", "cycle.weight=2", "model.start_values=chainer"],
    ]

    def jobs(self, recipe: CycleRecipe, seed: int) -> dict[str, Job]:
        helper, target = recipe.data.languages
        keys = {"english": helper, "english+": f"{helper}+"}
        jobs = {
            "english": Job("english", seed, recipe, SoftAttn, {helper: helper}, is_row=False),
            "english+": Job(
                "english+",
                seed,
                recipe,
                SoftAttn,
                {helper: keys["english+"]},
                is_row=False,
                also_scored_on=helper,
            ),
        }
        for name, (network, english, stream) in ROWS.items():
            also_reads = (helper, keys[english]) if english else ()
            upstream = jobs[english] if english else None
            jobs[name] = Job(name, seed, recipe, network, {target: target}, also_reads, upstream, stream)
        return jobs

    def text_files(self, recipe: CycleRecipe, keys: Collection[str]) -> list[list[str]]:
        return [names for key in keys for names in needed_files(recipe.data.folder, *task_and_language(key))]

    def read(self, recipe: CycleRecipe, keys: Collection[str], source: CorpusSource) -> Corpus:
        return read_corpus(recipe, keys, source, self.reported.data)

    def vocabularies(self, job: Job, datasets: Mapping[str, Dataset]) -> dict[str, Vocabulary]:
        min_count = job.recipe.text.min_count
        return {
            name: Vocabulary.build(frequent_words(datasets[key].training_captions(), min_count), UNKNOWN)
            for name, key in zip(("words", "encoder", "english"), job.datasets, strict=False)
        }

    def claims(self, recipe: CycleRecipe) -> list[Claim]:
        return [claim.filled(language=recipe.data.languages[1]) for claim in self.reported.claims]

    def attention_examples(
        self,
        recipe: CycleRecipe,
        datasets: Mapping[str, Dataset],
        load: Callable[[str], AttentionCaptioner | None],
        features: Callable[[Sequence[str]], Array],
    ) -> list[AttentionExample]:
        """Fig. 3: where each model looks as it predicts one word of a German reference.

        The word is the known one whose attention has the lowest entropy, added up over the models. So it is
        one that they locate, and neither model has more say in the choice. The first word is passed over,
        since its attention comes before any word is read. Their variants have none.
        """
        pairs = ({row: model for row in rows if (model := load(row))} for rows in FIGURE_ROWS)
        if not (models := next(filter(None, pairs), None)):
            return []
        of_these = (name for name, variant in recipe.variants.items() if variant.of in models)
        variants = {name: model for name in of_these if (model := load(name))}
        language = recipe.data.languages[1]
        test = datasets[language].splits["test"]
        names = np.random.default_rng(0).permutation(list(test))[:FIGURE_IMAGES].tolist()
        references = [test[name][0] for name in names]
        grid = features(names)
        maps: dict[str, Array] = {
            row: model.attention_maps(grid, language, references, recipe.decode).regions
            for row, model in (models | variants).items()
        }
        vocabulary = next(iter(models.values())).vocabularies["words"]
        examples = []
        for image, (name, words) in enumerate(zip(names, references, strict=True)):
            entropies = sum(entropy(maps[row][image, : len(words)]) for row in models)
            passed_over = vocabulary.encode(words, "")[1:-1] == vocabulary.unknown
            passed_over[0] = True
            word = int(np.where(passed_over, np.inf, entropies).argmin())
            shown = {row: each[image, word].astype(float).round(5).tolist() for row, each in maps.items()}
            examples.append(
                AttentionExample(
                    image=name, language=language, words=words, word=word, maps=shown, thumbnail=None
                )
            )
        return examples
