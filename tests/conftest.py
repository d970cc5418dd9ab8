import os
from pathlib import Path

import pytest

pytest_plugins = ["tests.support.servers"]


@pytest.fixture(scope="session", autouse=True)
def _private_export_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def bundle_dir(tmp_path_factory):
    from tests.support.bundles import make_bundle

    return make_bundle(tmp_path_factory.mktemp("bundle"))


@pytest.fixture(scope="session")
def detector(bundle_dir):
    from ufaformer import Detector

    return Detector.load(bundle_dir, precision="fp32")


@pytest.fixture(scope="session")
def shared_data():
    """Real photos and labels whose terms keep them out of this repository."""
    folder = Path(os.environ.get("TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the real data sets are absent; TEST_DATA names their folder")
    return folder


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("TEST_FORBID_SKIPS"):
        report.outcome, report.longrepr = "failed", f"this test may not skip here: {report.longrepr}"
    return report
