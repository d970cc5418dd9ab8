import pytest

from ufaformer_worker.local import local_broker


@pytest.fixture
def broker(tmp_path):
    """One for each test, so that topics and groups can keep the names that they are deployed with."""
    with local_broker(tmp_path / "broker") as server:
        yield server.address


@pytest.fixture(scope="session")
def cache_volume(tmp_path_factory):
    return tmp_path_factory.mktemp("volume")
