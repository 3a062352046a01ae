import re

import pytest
from playwright.sync_api import expect

from tests.cluster.clusters import FrontEnd
from tests.cluster.conftest import FLAGS, LANGUAGES
from tests.support.nodes import Cluster


def test_it_is_live_behind_a_login_and_says_when_the_server_is_gone(open_page, serve):
    login = {"SANDBIN_METRICS_USER": "ops", "SANDBIN_METRICS_PASS": "pass word"}
    server = serve("--max-concurrency", "1", env=login)
    page = open_page(
        f"{server.url}/metrics", http_credentials={"username": "ops", "password": "pass word"}
    )
    expect(page.locator("#verdicts")).to_have_text("None yet")

    server.run("print(1)"), server.run("1/0"), server.run("true", "bash"), server.post("", "cobol")
    server.hold_slot(), server.hold_slot()
    for part, text in {
        "tiles": "Accepted5Finished3Refused1",
        "verdicts": "ok2error1",
        "languages": "Python2Bash1",
        "refusals": "bad_request1",
        "queue": "Running1 of 1Waiting1 of 64",
        "pool": re.compile(r"Python\dBash\d"),
        "latency": re.compile(r"median [\d.]+ m?s"),
    }.items():
        expect(page.locator(f"#{part}")).to_contain_text(text)
    expect(page.locator("#rate .stroke")).to_have_count(2)

    server.stop()
    expect(page.get_by_role("alert")).to_contain_text("These figures are old")


@pytest.mark.needs("redis-server", "initdb")
def test_it_lists_a_clusters_workers_as_they_come_and_go(open_page, new_database, tmp_path):
    env = {"SANDBIN_LANGUAGES": LANGUAGES, "SANDBIN_MORE_LANGUAGES": "no"}
    with Cluster(tmp_path, new_database(), FLAGS, env) as cluster:
        worker = cluster.add("worker", "--max-concurrency", "2")
        front = FrontEnd(cluster.add("serve"))
        page = open_page(f"{front.url}/metrics", viewport={"width": 360, "height": 700})
        front.await_worker(worker)
        workers = page.locator("#workers")
        expect(workers).to_be_visible()
        expect(workers).to_contain_text(f"({worker.process.pid})0 of 2")
        front.hold_slot()
        expect(workers).to_contain_text("1 of 2")
        worker.kill()
        expect(workers).to_have_text("None yet")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.get_by_role("link", name="Agents").click()
        expect(page).to_have_title("sandbin agents")
