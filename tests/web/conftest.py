import shutil

import pytest

QUIET = """--disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def browser():
    """For one module only, since Playwright keeps an event loop running on this thread."""
    from playwright.sync_api import expect, sync_playwright

    # The shell opens a page with a sixth of the work, since it has no window around it.
    if not (chromium := shutil.which("chromium-headless-shell") or shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def open_page(browser):
    """Every page must end with no script error, no breach of its policy and no foreign request."""
    contexts, faults = [], []

    def open_page(url, **options):
        contexts.append(context := browser.new_context(**options))
        page, origin = context.new_page(), "/".join(url.split("/")[:3])
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on(
            "console",
            lambda said: "Content Security Policy" in said.text and faults.append(said.text),
        )
        page.on("request", lambda sent: sent.url.startswith(origin) or faults.append(sent.url))
        page.goto(url)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []
