"""The six rows, and the two English models that they share."""

from collections.abc import Callable, Collection, Container, Mapping
from typing import Any, NamedTuple

import numpy as np

from repro.data.corpus import Dataset
from repro.data.folder import DataFolder
from repro.data.multi30k import needed_files
from repro.framework import chainer, to_host
from repro.models.cycle_captioner import CycleCaptioner, Sizes
from repro.models.parameters import restart_as_in_chainer
from repro.papers.base import Corpus, Job, Materials, Paper
from repro.papers.cycle_attn.corpus import read_corpus, task_and_language
from repro.papers.cycle_attn.settings import CycleRecipe
from repro.papers.cycle_attn.task import AttentionCaptioner, EnglishAidedTask, ImageTask
from repro.text.vocabulary import UNKNOWN, Vocabulary, frequent_words


class Row(NamedTuple):
    english: str | None  # the model that writes its English
    sees_image: bool = True
    cycle: bool = False


ROWS = {
    "trans": Row("english", sees_image=False),
    "soft-attn": Row(None),
    "dual-attn": Row("english"),
    "cycle-attn": Row("english", cycle=True),
    "dual-attn+": Row("english+"),
    "cycle-attn+": Row("english+", cycle=True),
}
FIGURE_ROWS, FIGURE_IMAGES = ("dual-attn+", "cycle-attn+"), 3


class CycleAttn(Paper):
    name = "cycle-attn"
    recipe_type = CycleRecipe

    def jobs(self, recipe: CycleRecipe) -> dict[str, Job]:
        helper, target = recipe.data.languages
        keys = {"english": helper, "english+": f"{helper}+"}
        jobs = {name: Job(name, {helper: key}, is_row=False) for name, key in keys.items()}
        for name, row in ROWS.items():
            jobs[name] = Job(
                name, {target: target}, (helper, keys[row.english]) if row.english else (), row.english
            )
        return jobs

    def text_files(self, recipe: CycleRecipe, keys: Collection[str]) -> list[list[str]]:
        return [names for key in keys for names in needed_files(recipe.data.folder, *task_and_language(key))]

    def read(
        self, recipe: CycleRecipe, keys: Collection[str], folder: DataFolder, present: Container[str] | None
    ) -> Corpus:
        return read_corpus(recipe, keys, folder, present, self.reported["data"])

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
            counts = len(vocabularies["english"]), len(vocabularies["encoder"])
            sizes = sizes._replace(
                english_words=counts[0], encoder_words=counts[1], sees_image=ROWS[job.name].sees_image
            )
            languages.append(recipe.data.languages[0])
        network = CycleCaptioner(sizes, random)
        if model.start_values == "chainer":
            restart_as_in_chainer(network, random)
        return AttentionCaptioner(network, vocabularies, languages)

    def task(
        self,
        job: Job,
        captioner: AttentionCaptioner,
        materials: Materials,
        upstream: AttentionCaptioner | None,
    ) -> ImageTask:
        if upstream is None:
            return ImageTask(job, captioner, materials)
        return EnglishAidedTask(job, captioner, materials, upstream, ROWS[job.name].cycle)

    def claims(self, recipe: CycleRecipe) -> list[dict[str, Any]]:
        return [claim | {"language": recipe.data.languages[1]} for claim in self.reported["claims"]]

    def attention_examples(
        self,
        materials: Materials,
        load: Callable[[str], AttentionCaptioner | None],
        random: np.random.Generator,
    ) -> list[dict[str, Any]]:
        """Fig. 3: where each model looks as it predicts the rarest known word of a German reference."""
        models = {row: model for row in FIGURE_ROWS if (model := load(row))}
        if not models:
            return []
        recipe, language = materials.recipe, materials.recipe.data.languages[1]
        test = materials.datasets[language].splits["test"]
        names = [list(test)[i] for i in random.permutation(len(test))[:FIGURE_IMAGES]]
        grid = materials.features[names]
        examples: list[dict[str, Any]] = [
            {"image": name, "language": language, "words": test[name][0], "maps": {}} for name in names
        ]
        for row, model in models.items():
            references = [model.encode("words", test[name][0]) for name in names]
            english = [caption.words for caption in model.english(grid, recipe.decode)]
            with chainer.no_backprop_mode():
                direct = model.network.decoder(model.memories(grid, english), references).attentions()[0]
            for example, ids, weights in zip(examples, references, to_host(direct.array), strict=True):
                known = ids[1:-1] * (ids[1:-1] != model.vocabularies["words"].unknown)  # ids rise with rarity
                example["word"] = int(known.argmax())
                example["maps"][row] = weights[example["word"]].astype(float).round(5).tolist()
        return examples
