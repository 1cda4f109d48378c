"""A real Chromium, and pages that must stay within the service and its policy."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.postgres import require
from tests.support.server import KEY

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
_PATIENCE_MS = 60_000


@contextmanager
def running_chromium():
    chromium = require(shutil.which("chromium") or shutil.which("google-chrome"), "Chromium")
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=_QUIET)


@contextmanager
def open_page(browser, server, **options):
    """Fail on a script's error, a breach of the policy, another host, or a key in an address."""
    faults, requested = [], []

    def note(message):
        # The browser also logs each 4xx, which the page shows in its own way.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    with browser.new_context(base_url=server.url, **options) as context:
        context.set_default_timeout(_PATIENCE_MS)
        page = context.new_page()
        page.on("console", note)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("request", lambda request: requested.append(request.url))
        try:
            yield page
        finally:
            assert faults == []
    assert [url for url in requested if not url.startswith((server.url, "data:", "blob:"))] == []
    assert [url for url in requested if KEY in url or "fs_" in url] == []


def sign_in(page, key=KEY, path=""):
    page.goto(f"/#/{path}")
    page.get_by_label("Key").fill(key)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def choose_file(page, name, content):
    file = {"name": name, "mimeType": "text/csv", "buffer": content}
    page.locator("input[type=file]").first.set_input_files(file)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).click()
