import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def open_page(browser):
    """Opens a file. The test fails if the page asks for anything else, raises, logs or opens a dialog."""
    page, events = browser.new_page(viewport={"width": 1280, "height": 1400}), []
    page.set_default_timeout(10_000)
    page.on("request", lambda r: r.is_navigation_request() or r.url[:5] == "data:" or events.append(r.url))
    page.on("pageerror", events.append)
    page.on("console", lambda message: events.append(message.text))
    page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))

    def opened(path):
        page.goto(f"file://{path}")
        return page

    yield opened
    page.close()
    assert not events
