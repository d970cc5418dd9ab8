import numpy as np
import pytest

from tests.support import squares
from ufaformer import Detector
from ufaformer.bundle import Bundle
from ufaformer.errors import UfaformerError
from ufaformer.metrics import TALLY
from ufaformer_worker.commands.tune import tune
from ufaformer_worker.evaluation.precision import compare
from ufaformer_worker.settings import PipelineSettings


def rows(scores):
    table = np.zeros(len(scores), TALLY)
    table["score"], table["truth"] = scores, np.arange(len(scores)) % 2
    return table


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        (np.full(200, 0.019), True),
        (np.r_[0.03, 0.03, np.zeros(198)], True),
        (np.r_[0.03, 0.03, 0.03, np.zeros(197)], False),
        (np.arange(200) % 2 * 0.01, False),  # every score is close, but the ranking changes
    ],
)
def test_a_precision_must_keep_both_the_scores_and_the_auc(change, kept):
    scores = np.linspace(0.1, 0.9, 200)
    assert compare("int8", 1, rows(scores + change), rows(scores)).keeps_scores is kept


def test_tune_records_the_precision_that_is_then_chosen(bundle_dir, tmp_path, capsys):
    posts, settings = list(squares.rows(tmp_path, 100)), PipelineSettings(model=str(bundle_dir), device="cpu")
    with pytest.raises(UfaformerError, match=r"99 posts .* needs 100"):
        tune(squares.write(tmp_path / "few.jsonl", posts[1:]), output=tmp_path / "tuned", settings=settings)
    tune(squares.write(tmp_path / "posts.jsonl", posts), output=tmp_path / "tuned", settings=settings)
    (tuning,) = Bundle.open(tmp_path / "tuned").manifest.tuning
    assert tuning.within_tolerance >= 0.99
    assert Detector.load(tmp_path / "tuned", device="cpu").precision == tuning.precision
    assert "| int8 |" in capsys.readouterr().out
