"""Whether a row's models are fit to be judged, and the figures that show it."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from repro.metrics.scoring import family, scores
from repro.store.records import Epoch
from repro.store.results import Measured
from repro.verdict.table import Diagnostics, Problem

NEARLY_ALL = 0.9
CIDER_LEAD = 1.2  # over the wrong images. A sound model's is several times that
LOSS_GROWTH = 1.1


def _has_one_caption(captions: Sequence[str]) -> bool:
    """Or nearly: two commonest count as one from 40 images on, and three from 60."""
    commonest = Counter(captions).most_common(min(3, max(1, len(captions) // 20)))
    return bool(captions) and sum(count for _, count in commonest) >= NEARLY_ALL * len(captions)


def _ignores_images(measured: Measured, seed: int) -> bool:
    wrong, statistics = measured.diagnostics[seed]["wrong-images"], measured.statistics[seed]
    known = [metric for metric in wrong if family(metric) in statistics]
    if "cider" in known:
        return scores(statistics, ["cider"])["cider"] <= CIDER_LEAD * wrong["cider"]
    right = scores(statistics, known)
    return bool(known) and all(right[metric] <= wrong[metric] for metric in known)


def _has_diverged(history: Sequence[Epoch]) -> bool:
    losses = [epoch.losses.get("words", 0) for epoch in history]
    return bool(losses) and losses[-1] > LOSS_GROWTH * losses[0]


def problem_of(measured: Measured) -> Problem | None:
    """One broken seed spoils the row's mean."""
    if any(map(_has_diverged, measured.histories)):
        return "diverged"
    seeds = range(len(measured.seeds))
    if any(_has_one_caption(measured.captions[i]) or _ignores_images(measured, i) for i in seeds):
        return "collapsed"
    return None


def diagnose(row: str, language: str, measured: Measured) -> Diagnostics:
    summaries = measured.summaries
    counts = [summary.test[language] for summary in summaries]
    distances = [summary.test_losses["cycle"] for summary in summaries if "cycle" in summary.test_losses]
    return Diagnostics(
        row=row,
        language=language,
        test_images=len(measured.image_ids),
        selected_epochs=[summary.selected_epoch for summary in summaries],
        unknown_word_rate=sum(c.unknown_words for c in counts) / max(1, sum(c.words for c in counts)),
        cut_off=sum(c.cut_off for c in counts),
        scores={
            name: {metric: fmean(seed[name][metric] for seed in measured.diagnostics) for metric in metrics}
            for name, metrics in measured.diagnostics[0].items()
        },
        distinct_captions=[len(set(captions)) for captions in measured.captions],
        problem=problem_of(measured),
        best_epoch_is_last=any(summary.selected_epoch == summary.epochs_run for summary in summaries),
        cycle_distance=fmean(distances) if len(distances) == len(summaries) else None,
    )
