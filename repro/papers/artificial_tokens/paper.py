"""The rows: each language alone, and all of them in one model."""

from collections.abc import Collection, Mapping
from itertools import permutations

from repro.data.corpus import Dataset
from repro.data.multi30k import needed_files
from repro.data.vocabulary import UNKNOWN_2017, Vocabulary, frequent_words
from repro.models.show_and_tell import ShowAndTell
from repro.papers.artificial_tokens.corpus import WHOLE, LoggedCounts, read_corpus
from repro.papers.artificial_tokens.settings import TokensRecipe
from repro.papers.artificial_tokens.task import MultilingualTask
from repro.papers.base import Corpus, CorpusSource, Paper, Reported
from repro.store.records import Claim
from repro.training.task import Job


class ArtificialTokensPaper(Paper):
    name = "artificial-tokens"
    recipe_type = TokensRecipe
    reported_type = Reported[LoggedCounts]
    task_type = MultilingualTask
    probes = [["model.units=6", "train.batch_size=4"]]  # noqa: RUF012

    def jobs(self, recipe: TokensRecipe, seed: int) -> dict[str, Job]:
        known = recipe.data.languages
        jobs = {}
        for row in [*known, "+".join(known), *recipe.rows, *(each.of for each in recipe.variants.values())]:
            languages = row.split("+")
            if languages == [language for language in known if language in languages]:
                whole = recipe.multilingual.whole_files if len(languages) > 1 else []
                tests = {each: each + WHOLE if each in whole else each for each in languages}
                jobs[row] = Job(row, seed, recipe, ShowAndTell, tests)
        return jobs

    def text_files(self, recipe: TokensRecipe, keys: Collection[str]) -> list[list[str]]:
        if recipe.data.format == "coco":
            return [[recipe.data.captions[language]] for language in recipe.data.languages]
        return [names for key in keys for names in needed_files(recipe.data.folder, recipe.data.task, key)]

    def reads_whole_image_set(self, keys: Collection[str]) -> bool:
        return any(key.endswith(WHOLE) for key in keys)

    def read(self, recipe: TokensRecipe, keys: Collection[str], source: CorpusSource) -> Corpus:
        corpus = read_corpus(recipe, keys, source, self.reported.data)
        for job in self.jobs(recipe, seed=0).values():
            if set(job.datasets) <= set(keys):
                for tested, trained in permutations((corpus.datasets[key] for key in job.datasets), 2):
                    if seen := len(tested.splits["test"].keys() & trained.splits["train"].keys()):
                        corpus.notes.append(
                            f"{job.name}: {seen:,} of the {len(tested.splits['test']):,} {tested.language} "
                            f"test images were seen in training, with {trained.language} captions"
                        )
        return corpus

    def vocabularies(self, job: Job, datasets: Mapping[str, Dataset]) -> dict[str, Vocabulary]:
        """Each language has its own cut-off. Equal words then share an id."""
        min_count = job.recipe.text.min_count
        each = (frequent_words(datasets[key].training_captions(), min_count) for key in job.datasets)
        starts = list(job.tests) if len(job.tests) > 1 else []
        return {"words": Vocabulary.build((word for words in each for word in words), UNKNOWN_2017, starts)}

    def claims(self, recipe: TokensRecipe) -> list[Claim]:
        languages = recipe.data.languages
        claims = []
        joint = "+".join(languages)
        for claim in self.reported.claims if len(languages) > 1 else ():
            if claim.kind == "comparison":
                for each in languages:
                    id = claim.id.format(language=each)
                    text = claim.text.format(language=self.reported.titles.languages.get(each, each))
                    claims.append(claim.filled(id=id, text=text, row=joint, against=each, language=each))
            else:
                claims.append(claim.filled(row=joint, against=languages))
        return claims
