import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

import sandbin
from tests.agents.conftest import APPROVING, SHELL, TOKEN, answering
from tests.web.conftest import browser, open_page  # noqa: F401
from tests.web.test_browse import sign_in
from tests.web.test_playground import HOSTILE

pytestmark = pytest.mark.one_machine


@pytest.fixture
def console(open_page, guarded, tenant):  # noqa: F811
    paths = []

    def console(place="", **options):
        page = open_page(f"{guarded.url}/console#{place}", **options)
        page.on("request", lambda sent: paths.append(urlsplit(sent.url).path))
        sign_in(page, tenant.token)
        return page

    yield console
    assert {path.split("/")[1] for path in paths} - {"static", "console"} == {"api"}


def click(page, name, role="button"):
    page.get_by_role(role, name=name).click()


def test_from_a_task_to_a_merge(console, agents, repository):
    page = console()
    page.get_by_label("Repository").fill(repository.name)
    page.get_by_label("Harness").select_option("command")
    page.get_by_label("Command, which").fill("bash -s")
    page.get_by_label("Task").fill(
        f"cat <<'END' | tee -a README.md\n{HOSTILE}\u202e\u3164\nEND\nsleep 600"
    )
    page.get_by_label("A review child").check()
    click(page, "Start")
    transcript = page.get_by_label("Transcript")
    expect(transcript.locator("pre.stdout")).to_contain_text(HOSTILE)  # while it still runs
    click(page, "Cancel turn")
    page.get_by_label("Message", exact=True).fill("chmod +x README.md; printf '\\0' > blob")
    page.get_by_label("Message", exact=True).press("Control+Enter")
    expect(transcript).to_contain_text("has 2 files")

    click(page, "Changes", "link")
    expect(page.locator("#diff .good")).to_contain_text(f"+{HOSTILE}‹U+202E›‹U+3164›")  # noqa: RUF001
    expect(page.locator("#diff h3 small")).to_have_text(
        ["modified, mode 100644 → 100755", "added, binary"]
    )
    session = agents.get(agents.list()[0].id)
    with page.expect_download() as download:
        click(page, "Download")
    assert download.value.path().read_bytes() == session.patch()
    click(page, "Delegate")  # bash cannot answer as a reviewer must
    expect(page.locator("#gate")).to_contain_text("No commit is approved")
    expect(page.locator("#children")).to_contain_text("failed")
    session.delegate("review", command=APPROVING)
    expect(page.locator("#children")).to_contain_text("Sound.")
    click(page, "Deliver")
    expect(page.get_by_role("link", name="Pull request 1")).to_have_attribute(
        "href", re.compile("/pull/1$")
    )
    expect(page.get_by_role("button", name="Merge")).to_be_disabled()
    click(page, "Approve")
    click(page, "Merge")
    expect(page.locator("#status")).to_have_text("merged")
    assert repository.merges == [session.info().change_set.commit]


def test_what_is_approved_is_what_was_shown(console, start):
    session = start()
    shown = session.info().change_set
    page = console(f"session={session.id}&view=changes")
    expect(page.locator("#diff")).to_contain_text("+more")
    session.send("echo slipped >> README.md")
    expect(page.locator("#newer")).to_be_visible()
    click(page, "Approve")
    expect(page.locator("#approve")).to_contain_text("Approved")
    assert session.info().approval["commit"] == shown.commit
    page.get_by_label("Change set").select_option(index=1)
    expect(page.locator("#diff")).to_contain_text("+slipped")
    click(page, "Delete")
    click(page.get_by_role("dialog"), "Delete")
    expect(page.locator("#sessions")).to_have_text("No session yet")


def test_a_flood_of_output_leaves_only_its_end_on_the_page(console, start):
    session = start("for n in $(seq 30); do printf %60000s; printf %60000s >&2; done; touch last")
    transcript = console(f"session={session.id}").get_by_label("Transcript")
    expect(transcript).to_contain_text("has 1 file")
    expect(transcript).to_contain_text("For earlier events")
    assert len(transcript.text_content()) < 1_100_000


def test_the_terminal_takes_keys_and_draws_a_screen(console, start):
    session = start()
    page = console(f"session={session.id}&view=terminal")
    click(page, "Open a terminal")
    screen = page.locator("#screen")
    expect(screen).to_contain_text("$")
    page.keyboard.type("echo $((6 * 7)); sleep 600\n")
    expect(screen).to_contain_text("42")
    page.keyboard.press("Control+c")
    page.keyboard.type(
        "printf '\\e[2J\\e[Habcdef\\e[4D\\e[2P\\e[31mX\\e[0m\\e[?1049hhidden\\e[?1049l\\n'\n"
    )
    expect(screen.locator("div", has_text="abXf").locator("span").nth(1)).to_have_attribute(
        "style", re.compile("red")
    )
    expect(screen).not_to_contain_text("hidden")
    page.keyboard.type("stty size > szie")
    for key in ("ArrowLeft", "Backspace", "Backspace", "i", "z", "Enter", "Control+d"):
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="Open a terminal")).to_be_visible()
    session.wait()
    assert session.files()[1]["path"] == "size"
    assert b"+24 80" not in session.patch()


def test_connections_are_added_rotated_and_revoked_on_a_phone(console, agents, world):
    page = console("page=connections", viewport={"width": 390, "height": 800})
    page.get_by_label("Service").select_option("anthropic")
    page.get_by_label("Secret", exact=True).fill("wrong")
    page.get_by_role("button", name="Connect").click()
    expect(page.get_by_role("alert")).to_contain_text("refuses this secret")
    page.get_by_label("Secret", exact=True).fill(world.issue("anthropic"))
    page.get_by_role("button", name="Connect").click()
    row = page.locator("#held li", has_text="anthropic")
    row.get_by_label("New secret").fill(world.issue("anthropic"))
    click(row, "Rotate")
    expect(row).to_contain_text("version 2")
    row.get_by_role("button", name="Revoke").dblclick()
    expect(page.get_by_role("dialog").get_by_role("button", name="Revoke")).to_be_enabled()
    assert agents.connections()[0].status == "valid"
    click(page.get_by_role("dialog"), "Revoke")
    expect(row).to_contain_text("revoked")
    assert agents.connections()[0].status == "revoked"
    assert page.evaluate("[...document.querySelectorAll('[type=password]')].every((i) => !i.value)")
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_revoked_token_leaves_nothing_for_the_next_tenant(console, guarded, tenant):
    page = console()
    page.get_by_label("Repository").fill("acme/secret")
    page.get_by_label("Task").fill("acme's plan")
    click(page, "Connections", "link")
    expect(page.locator("#held")).to_contain_text("github")
    with sandbin.Client(guarded.url, token=TOKEN) as operator:
        operator.workspaces.revoke(tenant.name)
    expect(page.get_by_role("alert")).to_contain_text("signed out")
    assert "github" not in page.content()
    page.go_back()  # where a browser would fill the form again
    sign_in(page, TOKEN)
    expect(page.get_by_label("Repository")).to_be_visible()
    assert "acme" not in page.evaluate("[...new FormData(document.forms.new)].join()")


def test_a_double_click_acts_once_and_confirms_nothing(console, start, agents):
    session = start()
    page = console(f"session={session.id}")
    question = page.get_by_role("dialog")
    page.get_by_role("button", name="Delete").dblclick()
    agree = question.get_by_role("button", name="Delete")
    expect(agree).to_be_enabled()
    agree.dispatch_event("click", {"detail": 2})  # as if it had opened under the pointer
    expect(question).to_be_visible()
    click(question, "Cancel")
    expect(question).to_have_count(0)

    page.get_by_label("Message", exact=True).fill("true")
    page.get_by_role("button", name="Send").dispatch_event("click", {"detail": 2})
    expect(page.get_by_label("Message", exact=True)).to_have_value("true")

    click(page, "Close session")
    page.evaluate("location.hash = 'page=new'")
    expect(question).to_have_count(0)
    assert session.info().status == "idle"

    page.go_back()
    expect(page.locator("#session")).to_be_visible()
    agents.delete(session.id)
    expect(page.locator("#session")).to_be_hidden()


def test_an_unsent_message_is_never_lost(console, agents, repository):
    first, second = (agents.create(repository.name, title=t, **SHELL) for t in ("First", "Second"))
    page = console(f"session={first.id}", viewport={"width": 390, "height": 600})
    message, held = page.get_by_label("Message", exact=True), []

    def open_session(title):
        page.get_by_label("Sessions").get_by_role("link", name=title).click()
        expect(page.locator("#heading")).to_have_text(title)

    def send_slowly():
        with page.expect_request("**/messages"):
            click(page, "Send")
        expect(message).to_have_value("")

    page.route("**/messages", lambda route: held.append(route))
    message.fill("echo one")
    page.get_by_label("Brief").fill("look closely")
    open_session("Second")
    expect(message).to_have_value("")
    expect(page.get_by_label("Brief")).to_have_value("")
    open_session("First")
    expect(message).to_have_value("echo one")
    expect(page.get_by_label("Brief")).to_have_value("look closely")

    send_slowly()
    message.fill("echo two")
    with page.expect_response("**/messages"):
        held.pop().continue_()
    expect(page.locator("#transcript .stdout")).to_have_text("one")
    expect(message).to_have_value("echo two")

    send_slowly()
    message.fill("echo three")
    open_session("Second")
    page.get_by_role("button", name="Delete").scroll_into_view_if_needed()
    held.pop().abort()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    expect(message).to_have_value("")
    open_session("First")
    expect(message).to_have_value("echo two\necho three")
    assert not second.info().turns


def test_a_review_shows_its_diff_and_tells_its_parent_the_verdict(console, start):
    session = start()
    result = {"verdict": "request_changes", "summary": "<b>Too short</b>", "findings": []}
    child = session.delegate("review", command=answering(result))
    session.send("echo later >> README.md")
    page = console(f"session={session.id}")
    verdict = page.locator("#transcript .bad")
    expect(verdict).to_contain_text(re.compile("review of .* request changes: <b>Too short</b>"))
    expect(page.locator("#transcript")).to_contain_text("+2")
    click(verdict, "Open it", "link")
    expect(page.locator("#heading")).to_contain_text("Review of")
    click(page, "Changes", "link")
    expect(page.locator("#diff .good")).to_have_text("+more")
    expect(page.get_by_label("Change set")).to_contain_text("Under review")
    expect(page.locator("#approve")).to_be_hidden()
    expect(page.locator("#newer")).to_be_hidden()

    grandchild = child.delegate("review", command=APPROVING)
    page.evaluate(f"location.hash = 'session={grandchild.id}&view=changes'")
    expect(page.locator("#facts")).to_contain_text(f"Parent{child.id[:8]}")
    expect(page.locator("#diff .good")).to_have_text("+more")


def test_the_gate_warns_of_a_moved_base_and_of_newer_work(console, start, repository):
    session = start()
    session.approve(session.deliver().change_set)
    repository.push("main", {"README.md": "in conflict\n"})
    with pytest.raises(sandbin.Conflict):
        session.merge()
    page = console(f"session={session.id}")
    gate = page.locator("#gate")
    expect(gate).to_contain_text("It conflicts with main in README.md")
    expect(gate).to_contain_text("The last merge failed")
    click(page, "Rebase")
    expect(page.get_by_label("Transcript")).to_contain_text("These files conflict")
    session.send("echo resolved > README.md")
    session.approve(session.wait().change_set)
    session.deliver()
    session.send("touch newer")
    expect(gate).to_contain_text("has newer work")
    expect(gate).not_to_contain_text("failed")
    click(page, "Merge")
    assert session.info().merge["status"] == "failed"  # nothing is merged before the answer
    click(page, "Merge the older commit")
    expect(page.locator("#status")).to_have_text("merged")
    expect(page.get_by_label("Message", exact=True)).to_be_visible()
    assert repository.read("main", "README.md") == "resolved"
