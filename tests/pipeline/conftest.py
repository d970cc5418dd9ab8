import pytest

from tests.support.pipelines import Spy


@pytest.fixture
def spy(bundle_dir):
    return Spy(bundle_dir, batch_size=4)
