import json
import shutil

import pytest

from tests.cli.conftest import clean_process, command  # noqa: F401
from tests.support.bundles import make_bundle
from tests.support.photos import jpeg


@pytest.fixture(autouse=True)
def exact_arithmetic(clean_process, monkeypatch):  # noqa: F811
    monkeypatch.setenv("UFAFORMER_PRECISION", "fp32")


@pytest.fixture(scope="session")
def other_bundle(tmp_path_factory):
    return make_bundle(tmp_path_factory.mktemp("other"), seed=1, name="other")


@pytest.fixture(scope="session")
def labelled(detector):
    """Sixty posts whose labels `bundle_dir` ranks perfectly, each with its score under `expected`."""
    from tests.support.pipelines import post

    scores = [detector.detect(jpeg(number), post(number)["text"]).score for number in range(60)]
    middle = sorted(scores)[30]
    return [post(n, id=n, manipulated=score >= middle, expected=score) for n, score in enumerate(scores)]


@pytest.fixture
def write(tmp_path):
    """write(rows, name) gives the path of a JSON Lines file. A string is written as it is."""

    def write(rows, name="posts.jsonl"):
        (tmp_path / name).write_text("".join((r if isinstance(r, str) else json.dumps(r)) + "\n" for r in rows))
        return tmp_path / name

    return write


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: Playwright keeps an event loop running on this thread."""
    if not (executable := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on PATH")
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=[*quiet, "--disable-sync", "--no-first-run"])


@pytest.fixture
def open_page(browser):
    """open_page(path) gives a tab, which fails the test if it logs an error or loads anything from outside itself."""
    context, problems = browser.new_context(viewport={"width": 1280, "height": 900}), []
    context.set_default_timeout(120_000)

    def open_page(path):
        page = context.new_page()
        page.on("pageerror", problems.append)
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("request", lambda r: r.url.startswith((path.as_uri(), "data:", "blob:")) or problems.append(r.url))
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert not problems
