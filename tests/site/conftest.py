"""The site as `make test-site` builds it, served under a sub-path to a Chromium that can reach nothing else."""

import os
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT / "site"))  # it can't be a package, since Python has a module of that name

import browser  # noqa: E402


@pytest.fixture(scope="session")
def built():
    folder = Path(os.environ.get("MINIRNN_SITE", ROOT / "build" / "site-local"))
    assert (folder / "index.html").exists(), "Run `make test-site`, which builds the site first."
    return folder


@pytest.fixture(scope="session")
def address(built):
    with browser.served(built) as address:
        yield address


@pytest.fixture(scope="session")
def chromium():
    with browser.chromium() as chromium:
        yield chromium


@pytest.fixture(scope="module")
def page(chromium, address):
    """One page for a whole file of tests, since Python takes a while to start in it."""
    page, outside = browser.new_page(chromium), []
    ours = (address.removesuffix(browser.SUB_PATH) + "/", "blob:", "data:")
    page.context.on("request", lambda request: request.url.startswith(ours) or outside.append(request.url))
    yield page
    page.context.close()
    assert outside == []
