"""What a run's verdicts rest on: each row's estimates, and whether the row is fit to be judged."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from repro.data.vocabulary import UNKNOWN, UNKNOWN_2017
from repro.metrics.registry import METRICS
from repro.metrics.scoring import scores
from repro.store.records import Epoch
from repro.store.results import Measured, Results
from repro.verdict.statistics import Estimate, bootstrap
from repro.verdict.table import Diagnostics, Problem

NEARLY_ALL = 0.9
CIDER_LEAD = 1.2  # over the wrong images. A sound model's is several times that
LOSS_GROWTH = 1.1


def _has_one_caption(captions: Sequence[str]) -> bool:
    """Whether nearly all captions are one. The two commonest count from 40 images on, and three from 60."""
    commonest = Counter(captions).most_common(min(3, max(1, len(captions) // 20)))
    return bool(captions) and sum(count for _, count in commonest) >= NEARLY_ALL * len(captions)


def _ignores_images(measured: Measured, index: int) -> bool:
    """Whether that seed's captions score hardly better on their own images than on others."""
    wrong = measured.diagnostics[index]["wrong-images"]
    statistics = measured.statistics[index]
    right = scores(statistics, [metric for metric in wrong if METRICS[metric].scorer.name in statistics])
    if "cider" in right:
        return right["cider"] <= CIDER_LEAD * wrong["cider"]
    return bool(right) and all(right[metric] <= wrong[metric] for metric in right)


def _has_diverged(history: Sequence[Epoch]) -> bool:
    losses = [epoch.losses.get("words", 0) for epoch in history]
    return bool(losses) and losses[-1] > LOSS_GROWTH * losses[0]


def problem_of(measured: Measured) -> Problem | None:
    """Return what is wrong with any of the row's seeds, since one broken seed spoils the mean."""
    if any(map(_has_diverged, measured.histories)):
        return "diverged"
    for index, captions in enumerate(measured.captions):
        if _has_one_caption(captions) or _ignores_images(measured, index):
            return "collapsed"
    return None


def _means(seeds: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Average over the seeds each value that all of them have."""
    shared = (name for name in seeds[0] if all(name in seed for seed in seeds))
    return {name: fmean(seed[name] for seed in seeds) for name in shared}


def _unknown_caption_rate(measured: Measured) -> float:
    captions = [caption.split() for seed in measured.captions for caption in seed]
    return sum(UNKNOWN in words or UNKNOWN_2017 in words for words in captions) / max(1, len(captions))


def _diagnose(row: str, language: str, measured: Measured) -> Diagnostics:
    summaries = measured.summaries
    counts = [summary.test[language] for summary in summaries]
    test_losses = _means([summary.test_losses for summary in summaries])
    return Diagnostics(
        row=row,
        language=language,
        test_images=len(measured.image_ids),
        selected_epochs=[summary.selected_epoch for summary in summaries],
        unknown_word_rate=sum(c.unknown_words for c in counts) / max(1, sum(c.words for c in counts)),
        unknown_caption_rate=_unknown_caption_rate(measured),
        cut_off=sum(c.cut_off for c in counts),
        scores={
            name: _means(seeds) for name in measured.diagnostics[0] if (seeds := measured.diagnostic(name))
        },
        distinct_captions=[len(set(captions)) for captions in measured.captions],
        problem=problem_of(measured),
        best_epoch_is_last=any(summary.selected_epoch == summary.epochs_run for summary in summaries),
        test_losses=test_losses,
        cycle_distance=test_losses.get("cycle"),
    )


class Evidence:
    def __init__(self, results: Results) -> None:
        self.results = results
        self.paper = results.paper
        self.diagnostics = {key: _diagnose(*key, measured) for key, measured in results.measured.items()}
        self._estimates = {
            (*key, metric): bootstrap(measured, metric)
            for key, measured in results.measured.items()
            for metric in self.paper.metrics
        }

    def estimate(self, row: str, language: str, metric: str) -> Estimate | None:
        return self._estimates.get((row, language, metric))

    def is_broken(self, row: str, language: str) -> bool:
        return self.diagnostics[row, language].problem is not None

    def is_requested(self, rows: Iterable[str], metrics: Iterable[str] = ()) -> bool:
        """Whether the run was asked for all of these rows and metrics."""
        record = self.results.record
        has_rows = set(rows) <= {*record.rows, *record.models}
        return has_rows and set(metrics) <= set(self.results.recipe.score.metrics)

    def sound(self, language: str, metric: str) -> list[Estimate]:
        """Return the estimates of the paper's rows that are scored and not broken."""
        rows = [line.row for line in self.paper.table if line.language == language]
        estimates = {row: self.estimate(row, language, metric) for row in rows}
        return [found for row, found in estimates.items() if found and not self.is_broken(row, language)]
