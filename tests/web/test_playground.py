import json
import re

import pytest
from playwright.sync_api import expect

import sandbin
from tests.images.making import busybox_entries, entry, layer
from tests.support.evidence import eventually
from tests.support.servers import FEW_LANGUAGES, Relay
from tests.support.servers import output_of as output_in

HOSTILE = "</textarea></pre><img src=x onerror=alert(1)><script>alert(1)</script>&amp;"


def code_of(page):
    return page.get_by_label("Code")


def output_of(page):
    expect(page.locator("#output")).not_to_have_attribute("aria-busy", "true")
    return page.locator("#output").text_content()


def start(page, code, language="python"):
    expect(page.locator("#run")).to_be_enabled()
    page.get_by_label("Language").select_option(language)
    code_of(page).fill(code)
    code_of(page).press("Control+Enter")


def finish(page, title="Finished"):
    expect(page.locator("#status strong")).to_have_text(title)


def answer(page, text):
    page.get_by_label("Standard input").fill(text)
    page.get_by_label("Standard input").press("Enter")


def use_pipes(page):
    page.get_by_role("button", name="Limits").click()
    page.get_by_label("Run in a terminal").uncheck()


@pytest.fixture
def page(open_page, server):
    page = open_page(server.url, permissions=["clipboard-read", "clipboard-write"])
    expect(page.locator("#run")).to_be_enabled()
    return page


def test_a_conversation_by_keyboard_alone(page, server):
    keys = page.keyboard
    while not code_of(page).evaluate("field => field === document.activeElement"):
        keys.press("Tab")
    keys.press("Control+a")
    keys.type("import sys\nfor ask in 'name? ', 'town? ':\nprint('hi', input(ask))\n")
    keys.press("Backspace")
    keys.type("print(len(sys.stdin.read()))")
    keys.press("Control+Enter")
    for prompt, reply in (("name? ", "Ada"), ("town? ", "Zürich")):
        expect(page.get_by_role("log")).to_contain_text(prompt)
        expect(page.get_by_label("Standard input")).to_be_focused()
        keys.type(reply + "\n")
    expect(page.get_by_role("log")).to_contain_text("hi Zürich")
    keys.type("abc")
    keys.press("Control+d")
    finish(page)
    assert output_of(page) == "name? Ada\nhi Ada\ntown? Zürich\nhi Zürich\nabc3\n"
    keys.type("typed too late")
    assert "late" not in code_of(page).input_value()

    for _ in range(2):  # from the output to the link, and its button
        keys.press("Tab")
    keys.press("Enter")
    expect(page.locator("#copy")).to_have_text("Copied")
    link = page.evaluate("navigator.clipboard.readText()")
    saved = server.get(f"{link.removeprefix(server.url)}/data").json
    assert saved["result"]["stdout"].endswith("3\r\n")


@pytest.mark.needs("node", "c")
def test_each_language_has_an_example_that_runs(page):
    names = page.locator("#language option").evaluate_all("options => options.map(o => o.value)")
    assert names[:4] == ["python", "bash", "node", "c"]
    for name in names:
        page.get_by_label("Language").select_option(name)
        assert page.locator(".editor .keyword").count() > 0, name
        if name not in names[:4]:
            continue  # `make languages` runs the on-demand ones
        page.locator("#run").click()
        if name == "python":
            answer(page, "Ada")
        expect(page.get_by_label("Permalink")).not_to_have_value("")
        finish(page)
        assert len(output_of(page)) > 20


def test_the_editor_numbers_highlights_indents_and_undoes(page):
    code_of(page).fill("a = 1  # one\nb = 'two'")
    assert page.locator(".numbers").text_content() == "1\n2"
    assert page.locator(".sheet span").all_text_contents() == ["1", "# one", "'two'"]
    code_of(page).press("Control+a")
    code_of(page).press("Tab")
    expect(code_of(page)).to_have_value("    a = 1  # one\n    b = 'two'")
    code_of(page).press("Shift+Tab")
    expect(code_of(page)).to_have_value("a = 1  # one\nb = 'two'")
    code_of(page).press("Control+z")
    expect(code_of(page)).to_have_value("    a = 1  # one\n    b = 'two'")
    for key in ("Escape", "Tab"):
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="Show the example")).to_be_focused()


def test_the_editor_follows_the_caret_and_stays_over_its_copy(page):
    code_of(page).fill("x\n" * 100)
    page.keyboard.type("y" * 150)
    offsets = "box => [box.scrollLeft > 0, box.scrollTop > 0]"
    eventually(lambda: page.locator("#editor").evaluate(offsets) == [True, True])
    eventually(lambda: code_of(page).evaluate(offsets) == [False, False])


def test_drafts_limits_and_theme_survive_a_reload(page):
    code_of(page).fill("print('mine')")
    page.get_by_label("Language").select_option("bash")
    code_of(page).fill("echo mine")
    page.get_by_role("button", name="Limits").click()
    page.get_by_label("Memory, MiB").fill("32")
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.get_by_title("light and dark").click()
    page.reload()
    expect(code_of(page)).to_have_value("echo mine")
    expect(page.get_by_label("Memory, MiB")).to_have_value("32")
    assert page.evaluate(background) != light
    page.get_by_label("Language").select_option("python")
    page.get_by_role("button", name="Show the example").click()
    expect(code_of(page)).to_have_value(re.compile("import time"))
    held = []
    page.route("**/runs", lambda route: held.append(route))
    page.locator("#run").click()
    code_of(page).press("x")
    eventually(lambda: page.evaluate("1") and held)[0].continue_()  # the offer outlasts the start
    expect(page.get_by_role("log")).to_contain_text("name?")
    page.get_by_role("button", name="Stop").click()
    page.get_by_role("button", name="Back to my draft").click()
    expect(code_of(page)).to_have_value("print('mine')")


def test_limits_apply_and_the_verdict_is_in_words(page):
    page.get_by_role("button", name="Limits").click()
    page.get_by_label("Memory, MiB").fill("9999")
    start(page, "x = b'x' * (64 << 20)")
    expect(page.get_by_label("Memory, MiB")).to_be_focused()
    finish(page, "Ready")
    page.get_by_label("Memory, MiB").fill("32")
    page.locator("#run").click()
    finish(page, "Out of memory")
    expect(page.locator("#status")).to_contain_text("more than 32 MiB")


def test_the_graphs_are_live_and_stop_ends_the_run(page):
    start(page, "x = b'x' * (40 << 20); print('up'); input()")
    expect(page.locator(".chart").first).to_contain_text(re.compile(r"Memory 4\d(\.\d)? MiB"))
    expect(page.locator(".chart .stroke")).to_have_count(2)
    page.reload()
    finish(page, "Running")
    page.get_by_role("button", name="Stop").click()
    finish(page, "Stopped")
    assert output_of(page) == "up\n"


def test_pasted_lines_and_eof_reach_the_program(page):
    start(page, "import sys; print(repr(sys.stdin.read()))")
    page.evaluate("navigator.clipboard.writeText('1 2\\r\\n3 4\\n5')")
    expect(page.get_by_label("Standard input")).to_be_enabled()
    page.get_by_label("Standard input").press("Control+v")
    page.get_by_role("button", name="EOF").click()
    finish(page)
    assert output_of(page).endswith(r"'1 2\n3 4\n5'" + "\n")


def test_colours_are_shown_and_stderr_is_set_apart(page):
    code = r"""
import sys, time
sys.stdout.write('plain \x1b[1;3'); time.sleep(0.1)
print('8;2;1;2;3mtrue\x1b[0m \x1b[38;5;196mcube\x1b[m \x1b[32mgreen\x1b[39m\x1b]0;title\x07\x1b[2J')
print('10%\r99%\r\x1b[Kdone\r'); sys.stdin.read()
print('oops', file=sys.stderr)"""
    use_pipes(page)
    start(page, code)
    expect(page.locator("#output")).to_have_text(re.compile(r"done\n"))  # two pipes have no order
    page.get_by_role("button", name="EOF").click()
    finish(page)
    assert output_of(page) == "plain true cube green\ndone\noops\n"
    colours = {
        word: page.get_by_role("log")
        .get_by_text(word)
        .last.evaluate("e => getComputedStyle(e).color")
        for word in ("plain", "true", "cube", "green", "oops")
    }
    assert (colours["true"], colours["cube"]) == ("rgb(1, 2, 3)", "rgb(255, 0, 0)")
    assert len(set(colours.values())) == 5
    assert "".join(page.locator(".stderr").all_text_contents()) == "oops\n"


def test_code_and_output_stay_text(page):
    start(page, code := f"print({HOSTILE!r})")
    finish(page)
    assert output_of(page) == HOSTILE + "\n"
    page.get_by_role("link", name="Replay").click()
    finish(page)
    assert (output_of(page), code_of(page).input_value()) == (HOSTILE + "\n", code)
    assert page.locator("main img, main script").count() == 0
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>'")


@pytest.mark.parametrize(
    "text",
    [
        r"'y\n' * 340_000",  # a terminal adds a byte to each line
        "'é' * 500_000",
        r"'\x1b[31mthis is red, \x1b[32mand this is green. ' * 24_000",
    ],
    ids=["lines", "one line", "colours"],
)
def test_a_megabyte_of_output_is_whole_but_laid_out_only_where_it_is_seen(page, text):
    """Checks how much is laid out, since times would depend on the machine."""
    start(page, f"print({text} + 'end')")
    finish(page)
    assert output_of(page) == re.sub(r"\x1b\[\d+m", "", eval(text)) + "end\n"
    laid_out = "log => [...log.querySelectorAll('div > span')].filter(e => e.checkVisibility({contentVisibilityAuto: true})).map(e => e.textContent).join('')"
    eventually(lambda: page.locator("#output").evaluate(laid_out).endswith("end\n"))
    eventually(lambda: len(page.locator("#output").evaluate(laid_out)) < 100_000)
    at_end = "log => log.scrollHeight - log.scrollTop - log.clientHeight < 30"
    eventually(lambda: page.locator("#output").evaluate(at_end))


def test_a_used_quota_is_explained_and_a_key_is_got_and_used(open_page, serve):
    page = open_page((server := serve("--anonymous-per-hour", "1")).url)
    start(page, "print(1)")
    finish(page)
    expect(page.locator("#quota")).to_have_text("0 of 1 runs left")
    page.locator("#run").click()
    expect(page.get_by_role("alert")).to_contain_text("More come in 60 min")
    finish(page)
    assert output_of(page) == "1\n"
    expect(page.get_by_label("Permalink")).not_to_have_value("")
    page.get_by_role("button", name="Get a key").click()
    page.get_by_label("Your key").fill("sb_made-up")
    page.get_by_label("Your key").press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("did not issue that key")
    page.get_by_role("button", name="Get a free key").dblclick()
    expect(page.get_by_label("Your key")).to_have_value(re.compile("sb_[0-9a-f]{48}"))
    expect(page.locator("#notice")).to_be_hidden()
    page.reload()
    start(page, "print(2)")
    finish(page)
    expect(page.locator("#quota")).to_have_text("199 of 200 runs left")
    assert server.get("/metrics/data").json["keysIssued"] == 1


def test_waiting_and_a_full_queue_are_explained(open_page, serve):
    server = serve("--max-concurrency", "1", "--max-queue-length", "1")
    running, waiting = server.hold_slot(), server.hold_slot()
    page = open_page(server.url)
    start(page, "print(input())")
    expect(page.get_by_role("alert")).to_contain_text("queue is full")
    server.call("DELETE", f"/runs/{waiting}")
    page.get_by_role("button", name="Try again").click()
    finish(page, "Waiting")
    answer(page, "early")
    server.call("DELETE", f"/runs/{running}")
    finish(page)
    assert output_of(page) == "early\nearly\n"


def test_a_lost_connection_is_explained_and_nothing_repeats(open_page, server):
    with Relay(server.port) as relay:
        page = open_page(relay.url)
        start(page, "print('😀')\nfor _ in 'ab': print(input() * 2)")
        expect(page.get_by_role("log")).to_contain_text("😀")
        answer(page, "a")
        expect(page.get_by_role("log")).to_contain_text("aa")
        relay.refusing = True
        relay.cut()
        expect(page.get_by_role("alert")).to_contain_text("connection was lost")
        answer(page, "b")
        relay.refusing = False
        finish(page)
        assert output_of(page) == "😀\na\naa\nb\nbb\n"
        expect(page.get_by_role("alert")).to_be_hidden()
        relay.refusing = True
        relay.cut()
        page.locator("#run").click()
        expect(page.get_by_role("alert")).to_contain_text("cannot be reached")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_page_fits_a_phone(open_page, server, scheme):
    run_id = server.run("print('wide ' * 200)  # " + "long " * 50)["id"]
    phone = {"viewport": {"width": 340, "height": 640}, "is_mobile": True, "has_touch": True}
    page = open_page(server.url, color_scheme=scheme, **phone)
    for path, ready in (
        ("/", "Ready"),
        (f"/r/{run_id}", "Finished"),
        ("/metrics", "Mean time"),
        ("/r/x", "not here"),
    ):
        page.goto(server.url + path)
        page.get_by_text(ready).first.wait_for()
        assert page.evaluate("document.documentElement.scrollWidth") == 340
        red = int(
            page.evaluate("getComputedStyle(document.body).backgroundColor")[4:].split(",")[0]
        )
        assert (red > 128) == (scheme == "light")


def test_images_that_a_run_leaves_are_shown_and_run_no_script(page):
    svg = '<svg xmlns="http://www.w3.org/2000/svg" width="30" height="20" onload="alert(1)"/>'
    gif = b"GIF89a\x01\0\x01\0\x80\0\0\xff\xff\xff\0\0\0,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;"
    start(
        page,
        f"import os; os.mkdir('<b>'); open('<b>/a.svg', 'w').write({svg!r}); open('b.gif', 'wb').write({gif!r})",
    )
    for _ in ("playground", "replay"):
        finish(page)
        widths = "images => images.map(image => [image.alt, image.naturalWidth])"
        eventually(
            lambda w=widths: (
                page.locator("#output img").evaluate_all(w) == [["<b>/a.svg", 30], ["b.gif", 1]]
            )
        )
        if page.locator("#replay").count():
            page.locator("#replay").click()


def test_controls_on_one_stream_erase_nothing_of_the_other(page):
    use_pipes(page)
    start(
        page,
        r"""import sys; sys.stderr.write('fatal '); sys.stderr.flush(); sys.stdin.read(); print('9%\rab\x1b[58;5;9;4:3mc\x1b[0m\b\bX')""",
    )
    expect(page.get_by_role("log")).to_contain_text("fatal")
    page.get_by_label("Standard input").press("Control+d")
    finish(page)
    assert output_of(page) == "fatal aX\n"


@pytest.mark.needs("node")
def test_nodes_readline_question_ends(page):
    code = """const lines = require('readline').createInterface(process.stdin, process.stdout);
lines.question('name? ', (name) => { console.log('hi', name); lines.close(); });"""
    start(page, code, "node")
    expect(page.get_by_role("log")).to_contain_text("name?")
    answer(page, "x" * 5000)
    expect(page.get_by_role("alert")).to_contain_text("4,095 bytes")
    answer(page, "Ada")
    finish(page)
    assert output_of(page) == "name? Ada\nhi Ada\n"


def test_a_result_is_in_order_and_survives_back_and_a_reload(page):
    start(page, "import logging; print(1); logging.warning('2'); print(3)")
    finish(page)
    link = page.get_by_label("Permalink").input_value()
    page.get_by_role("link", name="Agents").click()
    expect(page).to_have_url(re.compile("/console$"))
    for come_back in (page.go_back, page.reload):
        come_back()
        expect(page.get_by_label("Permalink")).to_have_value(link)
        assert output_of(page) == "1\nWARNING:root:2\n3\n"


def test_a_run_that_ends_before_its_socket_opens_is_in_order(page, server):
    def answer_after_the_end(route):
        with server.watch((response := route.fetch()).json()["runId"]) as watcher:
            for said, stream in (("1", "stdout"), ("2", "stderr")):
                while said not in output_in(watcher.seen, stream):
                    watcher.next()
                watcher.send("stdin", text="\n")
            watcher.rest()
        route.fulfill(response=response)

    use_pipes(page)
    page.route("**/runs", answer_after_the_end)
    start(page, "echo 1; read; echo 2 >&2; read; echo 3", "bash")
    finish(page)
    assert output_of(page) == "1\n2\n3\n"


def test_a_slow_loop_outlasts_the_default_limit_on_writes(open_page, serve):
    page = open_page(serve("--limits", "max_chunks=3").url)
    use_pipes(page)  # with a terminal, the limit never ends a run
    start(page, "import time\nfor n in range(30): print(n); time.sleep(0.01)")
    finish(page)
    assert output_of(page).split() == [str(n) for n in range(30)]


def test_a_shown_plot_is_whole(page, server):
    if server.run("import importlib.util as u; exit(not u.find_spec('matplotlib'))")["exitCode"]:
        pytest.skip("matplotlib is not installed for the guests' Python")
    start(page, "import matplotlib.pyplot as p; p.figure(figsize=(4, 9)); p.plot([1, 4]); p.show()")
    finish(page)
    expect(page.locator("#output img")).to_be_in_viewport(ratio=1)
    assert page.locator("#output img").evaluate("image => image.naturalHeight") > 600


@pytest.mark.needs("c")
def test_a_compilers_warnings_are_shown_as_text(page):
    start(page, '#warning "<b>careful</b>"\nint main(void) {}', "c")
    expect(page.locator(".warnings")).to_contain_text("<b>careful</b>")
    start(page, "int main(void) {}", "c")
    finish(page)
    expect(page.locator(".warnings")).to_be_hidden()


@pytest.mark.needs("java")
def test_java_past_its_heap_is_out_of_memory(open_page, serve):
    others = FEW_LANGUAGES.replace("java.enabled=no,", "")
    page = open_page(serve(env={"SANDBIN_LANGUAGES": others}).url)
    main = "public static void main(String[] a) { System.out.print(new long[1 << 27].length); }"
    start(page, f"class Big {{ {main} }}", "java")
    finish(page, "Out of memory")


@pytest.mark.needs("busybox")
def test_shared_images_are_offered_and_come_with_a_link(open_page, serve, tmp_path):
    server = serve(env={"SANDBIN_TOKEN": (token := "t" * 32)})
    bash = entry("bin/bash", "#!/bin/sh\n[ -t 1 ] && echo on the image\n", mode=0o755)
    (tar := tmp_path / "root.tar").write_bytes(layer(*busybox_entries(), bash))
    with sandbin.Client(server.url, token=token) as operator:
        for name in ("open", "secret"):
            operator.images.import_(tar, name)
        operator.images.update("open", shared=True)
    page = open_page(server.url)
    page.get_by_role("button", name="Limits").click()
    expect(page.locator("#image option")).to_have_text([re.compile("None"), "open:latest"])
    page.locator("#image").select_option("open:latest")
    start(page, "", "bash")
    finish(page)
    assert output_of(page) == "on the image\n"
    page = open_page(page.get_by_label("Permalink").input_value().replace("/r/", "/#from="))
    expect(page.locator("#image")).to_have_value("open:latest")


def other_drafts(page):
    return page.locator("#drafts option:not([hidden])")


def test_a_released_versions_draft_outlasts_an_edited_link(page, server):
    entries = {"language": "bash", "draft.bash": "echo mine", "options": {"pids": "9", "stdin": ""}}
    for name, value in entries.items():
        stored = [f"sandbin.{name}", json.dumps({"version": 1, "value": value})]
        page.evaluate("([name, value]) => localStorage.setItem(name, value)", stored)
    page.goto(f"{server.url}/r/{server.run('echo lent', 'bash')['id']}")
    page.get_by_role("link", name="Open in playground").click()
    expect(code_of(page)).to_have_value("echo lent")
    for code in ("echo lent", "echo edited"):
        if code != code_of(page).input_value():
            code_of(page).fill(code)
        code_of(page).press("Control+Enter")
        expect(page.get_by_role("log")).to_contain_text(code[5:])
    page.reload()
    expect(code_of(page)).to_have_value("echo edited")
    page.get_by_label("Other drafts").select_option("echo mine")
    expect(code_of(page)).to_have_value("echo mine")
    expect(page.get_by_label("Processes")).to_have_value("9")
    expect(other_drafts(page)).to_have_text(["echo edited"])


def test_two_tabs_keep_their_own_drafts(page, server):
    code_of(page).fill("first")
    (second := page.context.new_page()).goto(server.url)
    expect(code_of(second)).to_have_value("first")
    code_of(second).fill("second")
    expect(other_drafts(second)).to_have_text(["first"])
    code_of(page).fill("first, again")
    for tab, own, other in ((page, "first, again", "second"), (second, "second", "first, again")):
        tab.reload()
        expect(code_of(tab)).to_have_value(own)
        expect(other_drafts(tab)).to_have_text([other])
