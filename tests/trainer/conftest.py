import pytest

from tests.support import squares


@pytest.fixture(scope="session")
def labelled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("squares")
    return squares.write(folder / "train.jsonl", squares.rows(folder, 24))


@pytest.fixture
def train(tmp_path):
    """Trains in this process and gives the bundle."""
    from accelerate.state import AcceleratorState

    from ufaformer_trainer.forge import ForgeSettings
    from ufaformer_trainer.job import run
    from ufaformer_trainer.settings import TrainSettings

    def train(*files, output="bundle", **settings):
        start = {} if "parent" in settings else {"preset": "miniature"}
        chosen = {"train": list(map(str, files)), "output": tmp_path / output, "precision": "fp32", "max_steps": 3}
        AcceleratorState._reset_state(reset_partial_state=True)
        return run(TrainSettings(**chosen | start | settings), ForgeSettings(kinds=["text_attribute"]))

    yield train
    AcceleratorState._reset_state(reset_partial_state=True)
