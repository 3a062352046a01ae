import os

import pytest
from playwright.sync_api import expect

import sandbin
from tests.support.servers import Server
from tests.web.test_playground import HOSTILE

TOKEN = "the-operators-token"
ODD_NAME = "<img src=x onerror=alert(1)>#&?%41.md"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("browse"), env={"SANDBIN_TOKEN": TOKEN}) as server:
        yield server


@pytest.fixture
def client(guarded):
    with sandbin.Client(guarded.url, token=TOKEN) as client:
        client.address = f"{guarded.url}/browse"
        yield client
        for workspace in client.workspaces.list():
            client.workspaces.delete(workspace.name)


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


def test_a_revoked_token_leaves_nothing_for_the_next_tenant(open_page, guarded, client):
    token = client.workspaces.issue_token("leaver")
    with sandbin.Client(guarded.url, token=token) as acme:
        acme.workspaces.create("acme-plans").write("acme.txt", "acme's secret")
    page = open_page(f"{client.address}#workspace=acme-plans&file=/acme.txt")
    sign_in(page, token)
    expect(page.locator("#text")).to_have_text("acme's secret")

    client.workspaces.revoke("leaver")
    expect(page.get_by_role("alert")).to_contain_text("signed out")
    assert "acme" not in page.content() + page.url
    sign_in(page, token := client.workspaces.issue_token("other"))
    expect(page.get_by_text("no workspaces yet")).to_be_visible()
    with sandbin.Client(guarded.url, token=token) as other:
        other.workspaces.create("made-later").write("hello.txt", "")
    expect(page.locator("#entries")).to_contain_text("hello.txt")


def test_an_error_clears_the_file_and_the_page_recovers(open_page, client):
    client.workspaces.create("notes").write("a.txt", "first")
    page = open_page(f"{client.address}#file=/a.txt")
    sign_in(page, TOKEN)
    expect(page.locator("#text")).to_have_text("first")
    page.goto(f"{client.address}#workspace=later&file=/a.txt")
    expect(page.get_by_role("alert")).to_contain_text("later")
    assert "first" not in page.locator("#browser").text_content()
    expect(page.locator("#entries a, #versions a")).to_have_count(0)

    client.workspaces.create("later").write("a.txt", "second")
    expect(page.locator("#text")).to_have_text("second")
    expect(page.get_by_label("Workspace")).to_have_value("later")
    expect(page.get_by_role("alert")).to_be_hidden()
    page.get_by_role("link", name="Agents").click()
    expect(page).to_have_title("sandbin agents")


def test_every_entry_and_version_can_be_reached(open_page, client, tmp_path):
    (source := tmp_path / "source").mkdir()
    for n in range(2001):
        (source / f"{n:04}").touch()
    workspace = client.workspaces.create("notes")
    workspace.upload(source)
    workspace.shell("; ".join(f"echo version {n} > 2000" for n in range(2, 202)))
    page = open_page(client.address)
    sign_in(page, TOKEN)
    entries, pages = page.locator("#entries a"), page.locator("#entry-pages")
    expect(entries).to_have_count(2000)
    pages.get_by_text("Next").click()
    expect(pages).to_have_text("2,001 to 2,001 of 2,001Previous")
    entries.click()
    expect(page.locator("#text")).to_have_text("version 201")
    expect(entries).to_have_attribute("aria-current", "true")
    page.get_by_role("link", name="Older").click()
    expect(page.locator("#versions .name")).to_have_text(["v1 · 0 B"])
    expect(page.locator("#remark")).to_have_text("It is empty.")
    page.get_by_role("link", name="Newest").click()
    expect(page.locator("#text")).to_have_text("version 201")


def test_names_that_are_not_utf8_are_told_apart_and_opened(open_page, client):
    names = {
        b"caf\xe8": r"caf\xE8",
        b"caf\xe9": r"caf\xE9",
        b"\xed\xa0\x80\xc3\xc3\xa9": r"\xED\xA0\x80\xC3é",
        "a+b 💩".encode(): "a+b 💩",  # in UTF-16, its second half looks like a stray byte
    }
    workspace = client.workspaces.create("notes")
    for name in names:
        workspace.write(os.fsdecode(b"d\xff/" + name), name.hex())
    page = open_page(client.address)
    sign_in(page, TOKEN)
    page.get_by_role("link", name=r"d\xFF/").click()
    for name, shown in names.items():
        page.locator("#entries").get_by_text(shown, exact=True).click()
        expect(page.locator("#text")).to_have_text(name.hex())
        expect(page.locator("#title")).to_have_text(rf"/d\xFF/{shown}")
    page.get_by_role("link", name="Diff").click()
    expect(page.locator("#text .good")).to_have_text(f"+{name.hex()}")
