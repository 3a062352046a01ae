import pytest
from playwright.sync_api import expect

import sandbin
from tests.web.test_playground import HOSTILE

TOKEN = "the-operators-token"
ODD_NAME = "<img src=x onerror=alert(1)>#&?%41.md"


@pytest.fixture
def client(serve):
    server = serve(env={"SANDBIN_TOKEN": TOKEN})
    with sandbin.Client(server.url, token=TOKEN) as client:
        client.address = f"{server.url}/browse"
        yield client


def sign_in(page, token):
    page.get_by_label("token").fill(token)
    page.get_by_label("token").press("Enter")


def test_files_versions_and_diffs_are_browsed_as_text(open_page, client):
    client.workspaces.create("another")
    workspace = client.workspaces.create("notes")
    for content in ("same\nold\n", f"same\n{HOSTILE}\n"):
        workspace.write(f"plans/{ODD_NAME}", content)
    workspace.shell("echo was here > plans/gone; rm plans/gone")
    workspace.write("plans/large", b"x" * 200_000)
    page = open_page(client.address)
    files, versions, text = (
        page.get_by_label("Files"),
        page.locator("#versions"),
        page.locator("#text"),
    )
    sign_in(page, TOKEN)
    page.get_by_label("Workspace").select_option("notes")
    files.get_by_role("link", name="plans/").click()
    files.get_by_role("link", name=ODD_NAME).click()
    expect(text).to_have_text(f"same\n{HOSTILE}\n")
    page.get_by_role("link", name="Diff").click()
    expect(text.locator(".bad")).to_have_text("-old")
    expect(text.locator(".good")).to_have_text(f"+{HOSTILE}")
    versions.get_by_role("link", name="v1").click()
    expect(text.locator(".good")).to_have_text("+same\n+old")
    page.go_back()
    expect(text.locator(".bad")).to_have_text("-old")

    files.get_by_role("link", name="gone").click()
    expect(page.locator("#remark")).to_contain_text("deleted")
    versions.get_by_role("link", name="v1").click()
    expect(text).to_have_text("was here")
    files.get_by_role("link", name="large").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.path().read_bytes() == b"x" * 200_000

    workspace.shell("echo fresh > live.md")
    page.locator("#changes").get_by_role("link", name="/live.md").click()
    expect(text).to_have_text("fresh")


def test_a_token_shows_only_its_tenants_workspaces_and_is_not_kept(open_page, client):
    client.workspaces.create("operators")
    page = open_page(client.address, viewport={"width": 360, "height": 700})
    sign_in(page, "wröng")
    expect(page.get_by_role("alert")).to_contain_text("does not accept")
    sign_in(page, token := client.workspaces.issue_token("acme"))
    expect(page.get_by_text("no workspaces yet")).to_be_visible()
    assert token not in page.evaluate(
        "JSON.stringify([localStorage, sessionStorage, location.href])"
    )
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("token")).to_be_visible()
