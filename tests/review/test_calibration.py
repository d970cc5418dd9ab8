import json

import numpy as np
import pytest
from scipy import special, stats

from tests.support.photos import jpeg
from ufaformer import Detector
from ufaformer.bundle import Bundle, Calibration
from ufaformer.calibration import fit
from ufaformer.errors import UfaformerError
from ufaformer_worker.evaluation.thresholds import Goal, operating_point


def draw(rng, pristine, manipulated, gap=2.0):
    truths = np.repeat([0.0, 1.0], [pristine, manipulated])
    return rng.normal(gap * truths), truths


def true_rate(threshold, mean=0.0):
    return stats.norm.sf(special.logit(threshold), mean)


def test_platt_scaling_recovers_the_true_odds():
    fitted = fit(*draw(np.random.default_rng(0), 20_000, 20_000))
    assert (fitted.scale, fitted.bias) == pytest.approx((2, -2), abs=0.06)
    assert fitted.calibrated
    assert sum(fitted.histogram) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("gap", [1000, 0, -3])
def test_separated_useless_or_inverted_logits_keep_their_order(gap):
    logits, truths = draw(np.random.default_rng(0), 200, 200, gap)
    fitted = fit(logits, truths)
    scores = special.expit(fitted.scale * logits + fitted.bias).round(6)
    assert fitted.scale > 0
    assert 0 < scores.min() < scores.max() < 1
    assert (scores[truths == 0] >= fitted.threshold).sum() <= 1


@pytest.mark.parametrize("pristine", [50, 150, 1000])
def test_the_default_threshold_flags_at_most_one_percent_on_average(pristine):
    rng = np.random.default_rng(0)
    fits = [fit(*draw(rng, pristine, 50)) for _ in range(150)]
    rates = [stats.norm.sf((special.logit(f.threshold) - f.bias) / f.scale) for f in fits]
    assert 0.004 < np.mean(rates) < 0.01 + 2 * stats.sem(rates)


def test_too_few_posts_keep_the_parents_threshold_and_say_so():
    few = draw(np.random.default_rng(0), 500, 49)
    kept = fit(*few, Calibration(scale=2, bias=1, threshold=0.9, calibrated=True))
    assert (kept.scale, kept.bias, kept.threshold, kept.calibrated) == (2, 1, 0.9, False)
    assert (fit(*few).threshold, fit([], []).calibrated) == (0.5, False)


@pytest.mark.parametrize(("pristine", "target", "confidence"), [(299, 0.01, 0.95), (2000, 0.01, 0.95), (400, 0.1, 0.8)])
def test_thresholds_keep_their_bound_at_their_confidence(pristine, target, confidence):
    rng, goal, trials, broken = np.random.default_rng(0), Goal("false_positive_rate", target, confidence), 1000, 0
    for _ in range(trials):
        logits, truths = draw(rng, pristine, 0)
        point = operating_point(special.expit(logits).round(6), truths, goal)
        assert point.upper_bound <= target
        broken += true_rate(point.threshold) > point.upper_bound
    least, most = stats.binom.interval(0.99, trials, 1 - confidence)
    assert least <= broken <= most  # the bound is exact, so it is no looser than it says either


def test_a_budget_holds_at_the_base_rate_although_half_the_sample_is_manipulated():
    rng, rates = np.random.default_rng(0), []
    for _ in range(200):
        logits, truths = draw(rng, 1000, 1000)
        threshold = operating_point(
            special.expit(logits).round(6), truths, Goal("alert_rate", 0.05, 0.9, 0.02)
        ).threshold
        rates.append(0.98 * true_rate(threshold) + 0.02 * true_rate(threshold, 2))
    assert np.mean(np.array(rates) > 0.05) <= 0.1
    assert np.mean(rates) > 0.03


def test_precision_is_stated_at_the_base_rate():
    logits, truths = draw(np.random.default_rng(0), 50_000, 5000)
    point = operating_point(special.expit(logits).round(6), truths, Goal("false_positive_rate", 0.01, base_rate=0.002))
    right, wrong = 0.002 * true_rate(point.threshold, 2), 0.998 * true_rate(point.threshold)
    assert point.precision == pytest.approx(right / (right + wrong), rel=0.1)
    assert point.precision_interval[0] < right / (right + wrong) < point.precision_interval[1]


def test_the_data_that_a_refusal_asks_for_is_just_enough():
    goal, scores = Goal("false_positive_rate", 0.001), np.linspace(0, 0.9, 2995).round(6)
    with pytest.raises(UfaformerError, match=r"2,995 labelled pristine posts \(there are 2,994\)"):
        operating_point(scores[1:], np.zeros(2994), goal)
    assert operating_point(scores, np.zeros(2995), goal).threshold == 0.900001


def test_tied_scores_are_flagged_together_and_saturated_ones_refused():
    goal = Goal("false_positive_rate", 0.1)
    assert operating_point(np.repeat([0.2, 0.7], [800, 200]), np.zeros(1000), goal).threshold == 0.700001
    with pytest.raises(UfaformerError, match="highest possible score"):
        operating_point(np.repeat([0.2, 1.0], [800, 200]), np.zeros(1000), goal)


def test_a_new_threshold_changes_flags_but_not_the_cache_key(command, write, labelled, bundle_dir, detector, tmp_path):
    flags = "--model", bundle_dir, "--output", tmp_path / "new", "--false-positive-rate", "10%", "--json"
    status, output, _ = command("calibrate", write(labelled), *flags)
    assert (status, json.loads(output)["recall"]) == (0, 1)

    new = Detector.load(tmp_path / "new", precision="fp32")
    findings = new.detect_many((jpeg(row["id"]), row["text"]) for row in labelled)
    highest = max(row["expected"] for row in labelled if not row["manipulated"])
    assert findings[0].threshold == pytest.approx(highest, abs=3e-6)
    assert sum(finding.flagged for finding in findings) in (30, 31)  # one sits on the threshold
    caption = detector.read_caption("the same caption")
    assert new.cache_key("0" * 64, caption) == detector.cache_key("0" * 64, caption)
    assert new.bundle.id != detector.bundle.id
    assert "with 95% confidence" in new.bundle.card


def test_a_budget_needs_no_labels_and_claims_no_precision(command, write, labelled, bundle_dir, tmp_path):
    posts = write([row | {"manipulated": None} for row in labelled])
    flags = "--model", bundle_dir, "--output", tmp_path / "new", "--reviews-per-day", 200, "--posts-per-day", 1000
    status, output, _ = command("calibrate", posts, *flags)
    threshold = Bundle.open(tmp_path / "new").manifest.calibration.threshold
    assert status == 0
    assert "precision are unknown" in output
    assert sum(row["expected"] >= threshold + 3e-6 for row in labelled) == stats.binom.ppf(0.05, 60, 0.2) - 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ((), "299 labelled pristine posts (there are 30)"),
        (("--false-positive-rate", "5"), "between 0 and 1"),
        (("--reviews-per-day", "5"), "needs --posts-per-day"),
        (("--reviews-per-day", "5", "--false-positive-rate", "0.1"), "not both"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(command, write, labelled, bundle_dir, tmp_path, flags, cause):
    status, _, errors = command("calibrate", write(labelled), "--model", bundle_dir, "--output", tmp_path / "n", *flags)
    assert status != 0
    assert cause in errors
    assert not (tmp_path / "n").exists()
