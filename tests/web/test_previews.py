"""A session's port in another site's frame, in a real browser."""

import pytest

import sandbin
from tests.images.registries import listening
from tests.support.servers import FEW_LANGUAGES

PAGES = {
    "index.html": '<p></p><script type="module" src="/app.js"></script>',
    "app.js": 'import { word } from "/nested.js"; document.querySelector("p").append(word);',
    "nested.js": 'export const word = await (await fetch("/word")).text();',
    "word": "loaded",
}


@pytest.mark.parametrize("keeps_cookies", [True, False])
def test_root_relative_files_load_in_another_sites_frame(
    browser, tmp_path, monkeypatch, keeps_cookies
):
    from playwright.sync_api import expect

    if not keeps_cookies:  # as over plain HTTP, where a browser refuses the frame's cookie
        monkeypatch.setattr("sandbin.workspace.execution.previews._IN_A_FRAME", "Max-Age=0")
    with sandbin.Workspaces(tmp_path, languages=FEW_LANGUAGES) as workspaces:
        session = workspaces.create("site", ports=[8000]).open_session()
        for name, text in PAGES.items():
            session.write(name, text)
        next(session.start_process("python3", ["-m", "http.server"]).logs())
        frame = f'<iframe src="{session.url(8000)}"></iframe>'.encode()
        with (
            listening(lambda it: it.answer(200, frame, {"Content-Type": "text/html"})) as outer,
            browser.new_context() as context,
        ):
            page = context.new_page()
            page.goto(f"http://{outer.replace('127.0.0.1', 'localhost')}/")
            expect(page.frame_locator("iframe").locator("p")).to_have_text("loaded")
