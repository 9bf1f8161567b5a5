import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from llreval.quick_eval import scoreslabels_2_eer_cllr_mincllr
from numpy.testing import assert_allclose
from scipy.stats import norm

import fastfa
import naive
from fastfa import Cost, FastfaError, Trials, confidence_intervals
from fastfa.evaluation import plots
from fastfa.evaluation.drawing import draw_pairs
from fastfa.io.lists.labels import Labels


@given(st.integers(0, 999), st.integers(2, 200), st.sampled_from([0, 1, 8]))
def test_metrics_match_llreval_and_brute_force(seed, count, decimals):
    rng = np.random.default_rng(seed)
    labels = np.append([True, False], rng.random(count - 2) < 0.3)
    scores = (rng.normal(size=count) + labels).round(decimals)
    got = fastfa.evaluate(scores, labels, Cost(0.9, 2, 3))
    expected = scoreslabels_2_eer_cllr_mincllr(scores, labels.astype(int))
    assert [got["eer"], got["cllr"], got["min_cllr"]] == pytest.approx(expected, abs=1e-4)
    assert got["min_dcf08"] == pytest.approx(naive.min_dcf(scores, labels, 1, 9.9))
    assert got["min_dcf10"] == pytest.approx(naive.min_dcf(scores, labels, 1, 999))
    assert got["min_dcf"] == pytest.approx(naive.min_dcf(scores, labels, 1.8, 0.3))
    assert got["act_dcf"] >= got["min_dcf"] - 1e-12


def test_true_likelihood_ratios_give_the_closed_forms(rng):
    labels = np.arange(400_000) % 2 == 0
    scores = rng.normal(np.where(labels, 4.5, -4.5), 3)
    got, threshold = fastfa.evaluate(scores, labels), np.log(9.9)
    cost = norm.cdf(threshold, 4.5, 3) + 9.9 * norm.sf(threshold, -4.5, 3)
    assert got["eer"] == pytest.approx(norm.cdf(-1.5), abs=1e-3)
    assert got["act_dcf08"] == pytest.approx(cost, abs=8e-3)
    assert got["cllr"] == pytest.approx(got["min_cllr"], abs=1e-3)


def test_extremes():
    labels = [0, 0, 1, 1]
    assert fastfa.eer([0, 1, 2, 3], labels) == fastfa.min_cllr([0, 1, 2, 3], labels) == 0
    assert fastfa.eer([5, 5, 5, 5], labels) == fastfa.eer([3, 2, 1, 0], labels) == 0.5
    assert fastfa.cllr([0, 0, 0, 0], labels) == fastfa.min_dcf([0, 0, 0, 0], labels) == 1
    assert fastfa.cllr([-1e4, -1e4, -1e4, 1e4], labels) == pytest.approx(1e4 / 4 / np.log(2))


@pytest.mark.parametrize(
    ("scores", "labels", "message"),
    [
        ([1, 2], [1, 1], "no non-target"),
        ([1, 2], [0, 0], "no target"),
        ([1, np.nan], [0, 1], r"scores\[1\]"),
        ([1, 2], [0, 1, 1], "2 labels"),
        ([1, 2], ["target", "nontarget"], "True and False"),
    ],
)
def test_bad_lists_are_refused(scores, labels, message):
    with pytest.raises(FastfaError, match=message):
        fastfa.eer(scores, labels)


def speaker_trials(rng, speakers=30, each=6):
    """Scores in which some speakers are much harder than others."""
    owners = np.repeat(np.arange(speakers), each)
    left, right = np.triu_indices(len(owners), 1)
    labels = owners[left] == owners[right]
    means = np.where(labels, 2 + rng.normal(size=speakers)[owners[left]], 0)
    trials = Trials([f"r{k}" for k in range(len(owners))], left, right, labels)
    return means + rng.normal(size=len(labels)), trials, owners


def test_intervals_are_as_wide_as_the_spread_over_new_speakers(rng):
    samples = [speaker_trials(rng) for _ in range(100)]
    spread = np.std([fastfa.eer(scores, trials.is_target) for scores, trials, _ in samples])
    intervals = [confidence_intervals(s, t, resamples=150)["eer"] for s, t, _ in samples[:8]]
    assert np.mean([x.high - x.low for x in intervals]) == pytest.approx(3.92 * spread, rel=0.25)
    assert intervals[0].value == pytest.approx(fastfa.eer(samples[0][0], samples[0][1].is_target))


def test_a_paired_difference_shows_what_separate_intervals_hide(rng):
    scores, trials, owners = speaker_trials(rng)
    better = scores + 0.2 * trials.is_target
    speakers = {name: f"s{owner:02}" for name, owner in zip(trials.names, owners, strict=True)}
    alone = confidence_intervals(scores, trials, resamples=200)
    difference = confidence_intervals(better, trials, baseline=scores, resamples=200)["eer"]
    assert alone["eer"].low < fastfa.eer(better, trials.is_target)
    assert difference.low < difference.value < difference.high < 0
    assert confidence_intervals(scores, trials, speakers=speakers, resamples=200) == alone


def test_plots_draw_the_metrics_and_keep_names_as_text(rng, tmp_path):
    scores, trials, _ = speaker_trials(rng)
    figure = plots.plot_report({r"_a $\broken{$": scores}, trials.is_target)
    plots.save_figure(figure, tmp_path / "report.png")
    det, _, tippett, bayes = figure.axes
    assert det.get_legend().get_texts()[0].get_text().startswith(r"_a $\broken{$ EER")
    assert norm.cdf(det.lines[1].get_xdata()[0]) == pytest.approx(
        fastfa.eer(scores, trials.is_target)
    )
    assert tippett.lines[0].get_xdata()[-1] == pytest.approx(scores[trials.is_target].max())
    assert tippett.lines[0].get_color() != tippett.lines[1].get_color()
    assert norm.cdf(det.get_xlim()[0]) < 1e-4
    cost = Cost(1 / (1 + np.exp(2)))
    for line, metric in zip(bayes.lines, (fastfa.actual_dcf, fastfa.min_dcf), strict=False):
        assert np.interp(-2, *line.get_data()) == pytest.approx(
            metric(scores, trials.is_target, cost)
        )


@pytest.mark.parametrize("speakers", [6, 900])
def test_drawn_trials_are_distinct_and_hard(speakers):
    owners, days = np.arange(speakers).repeat(4), np.tile([0, 0, 1, 1], speakers)
    ids = [f"{s}/{day}/{k}" for k, (s, day) in enumerate(zip(owners, days, strict=True))]
    labels = Labels.of(ids, "test", speakers=owners, sexes=np.where(owners % 2, "f", "m"))
    trials = fastfa.draw_trials(labels, 1000, 5000)
    a, b, same = trials.enrol, trials.test, trials.is_target
    assert (same.sum(), (~same).sum()) == ((24, 96) if speakers == 6 else (1000, 5000))
    assert len({frozenset(pair) for pair in zip(a, b, strict=True)}) == len(trials)
    assert (same == (owners[a] == owners[b])).all()
    assert (owners[a] % 2 == owners[b] % 2).all()
    assert (days[a] != days[b])[same].all()


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(-2, 3)), max_size=25), st.integers(1, 60))
def test_drawn_pairs_are_distinct_and_as_many_as_there_are(codes, count):
    same, different = np.array(codes, int).reshape(-1, 2).T
    allowed = np.flatnonzero(np.triu((same[:, None] == same) & (different[:, None] != different)))
    drawn = draw_pairs(same, different, count, np.random.default_rng(0))
    assert len(set(drawn) & set(allowed)) == len(drawn) == min(count, len(allowed))


def test_every_pair_is_as_likely(rng):
    same, different = np.array([0, 0, 1, 1, 1, 1, 1]), np.array([0, 1, 2, 2, 2, 3, 4])
    drawn = np.concatenate([draw_pairs(same, different, 2, rng) for _ in range(2000)])
    assert_allclose(np.unique(drawn, return_counts=True)[1], np.full(8, 500), atol=80)
