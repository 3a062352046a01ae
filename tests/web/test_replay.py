import json
import re
import urllib.error
import urllib.request

import pytest
from playwright.sync_api import expect


def rewrite(server, run_id, **changes):
    path = server.data / "runs" / f"{run_id}.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def slow_run(server):
    """A real permalink, given times that would take too long to record."""
    result = server.run("print('abc', end='')", stdin="given")
    chunks = [
        {"stream": "stdout", "text": t, "t": ms} for t, ms in (("a", 300), ("b", 9000), ("c", 9200))
    ]
    stats = [{"t": ms, "memBytes": ms << 10, "cpuMs": 0} for ms in range(50, 9200, 50)]
    rewrite(server, result["id"], chunks=chunks, stats=stats, result=result | {"durationMs": 9300})
    return f"{server.url}/r/{result['id']}"


def test_it_keeps_the_recorded_timing_with_pauses_capped(open_page, server, slow_run):
    page = open_page(server.url)
    page.clock.install(time=0)
    page.clock.pause_at(1000)
    page.goto(slow_run)
    expect(page.locator("#status")).to_contain_text("Replaying")
    seen, now = {}, 0
    for ms in (250, 350, 1050, 1150, 1250, 1350):
        page.clock.run_for(ms - now)
        seen[now := ms] = page.get_by_role("log").text_content()
    assert seen == {250: "", 350: "a", 1050: "a", 1150: "ab", 1250: "ab", 1350: "abc"}
    expect(page.locator("#status")).to_contain_text("Replaying")
    page.clock.run_for(100)
    expect(page.locator("#status")).to_contain_text("Finished")
    expect(page.locator(".chart").first).to_contain_text("9.15 s")


def test_it_skips_to_the_end_and_plays_again(open_page, server, slow_run):
    page = open_page(server.url)
    page.clock.install(time=0)
    page.clock.pause_at(1000)
    page.goto(slow_run + "/")
    page.get_by_role("button", name="Skip to the end").press("Enter")
    page.clock.run_for(50)
    expect(page.get_by_role("log")).to_have_text("abc")
    page.get_by_role("button", name="Play again").press("Enter")
    expect(page.get_by_role("log")).to_have_text("")


def test_it_opens_in_the_playground_without_costing_the_draft(open_page, server, slow_run):
    page = open_page(server.url)
    expect(page.locator("#run")).to_be_enabled()
    page.get_by_label("Code").fill("# my draft")
    page.goto(slow_run)
    page.get_by_role("link", name="Open in playground").click()
    expect(page.get_by_label("Code")).to_have_value("print('abc', end='')")
    expect(page.get_by_label("Input, sent as")).to_have_value("given")
    page.goto(server.url)
    expect(page.get_by_label("Code")).to_have_value("# my draft")


def test_a_run_opens_in_the_playground_with_its_limits_files_and_open_stdin(open_page, server):
    code = """import resource, sys
print(resource.getrlimit(resource.RLIMIT_NOFILE)[0], open(sys.argv[1]).read(), input(), input())"""
    given = {"args": ["a"], "files": [{"path": "a", "content": "file"}], "stdin": "one\n"}
    run_id = server.submit(code, limits={"openFiles": 77, "memoryBytes": 200 << 20}, **given)
    server.call("DELETE", f"/runs/{run_id}")
    page = open_page(f"{server.url}/r/{run_id}")
    page.get_by_role("link", name="Open in playground").click()
    expect(page.get_by_label("Memory, MiB")).to_have_value("200")
    page.get_by_label("Code").fill(f"{code} # edited")
    page.reload()
    page.locator("#run").click()
    page.get_by_label("Standard input").fill("two")
    page.get_by_label("Standard input").press("Enter")
    expect(page.get_by_role("log")).to_contain_text("77 file one two")


@pytest.mark.needs("c")
def test_a_compile_error_is_replayed_with_its_diagnostic(open_page, server):
    page = open_page(f"{server.url}/r/{server.run('nope', 'c')['id']}")
    expect(page.locator("#status")).to_contain_text("Did not compile")
    expect(page.locator(".stderr").first).to_contain_text(re.compile("main.c:1"))


def test_an_expired_link_gets_a_page_and_a_404(open_page, server):
    rewrite(server, run_id := server.run("")["id"], createdAt=0)
    page = open_page(url := f"{server.url}/r/{run_id}")
    expect(page.get_by_role("main")).to_contain_text("expired")
    page.get_by_role("link", name="Open the playground").click()
    expect(page.locator("#run")).to_be_enabled()
    with pytest.raises(urllib.error.HTTPError, match="404") as refusal:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url)
    refusal.value.close()
