import re

from playwright.sync_api import expect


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
