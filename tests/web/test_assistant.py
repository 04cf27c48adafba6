"""The assistant's page. Its app has no embedding model here, so files are found by words."""

import base64
import shutil

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.features.knowledge import samples
from tests.support.paths import REPO
from tests.support.server import DevServer
from tests.web.clicks import button, click_twice, downloaded, follow, press, say, sees
from tests.web.model import MARKUP

pytestmark = pytest.mark.slow

HANDBOOK = samples.pdf("Hens sleep on a perch.", "The gate code is ZX81.")
CHART = (
    "import csv, matplotlib.pyplot as plt; rows = list(csv.reader(open('egg sales.csv')))[1:]; "
    "plt.bar([month for month, _ in rows], eggs := [int(count) for _, count in rows]); "
    "open('total.txt', 'w').write(str(sum(eggs)))"
)
BAR_COLOR = (31, 119, 180)
_DRAGGED = """([name, data]) => {
  const dragged = new DataTransfer();
  dragged.items.add(new File([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))], name));
  return dragged;
}"""


@pytest.fixture(scope="module")
def server(model, web_modules, tmp_path_factory):
    folder = tmp_path_factory.mktemp("assistant")
    shutil.copy(REPO / "examples/assistant/app.py", folder)
    (folder / "roost.toml").write_text(f'placement = "shared"\n{model.settings()}')
    with DevServer(folder, folder / ".roost") as server:
        yield server


@pytest.fixture
def page(server, visit, api):
    api.delete("agent", params={"id": "home/developer"})
    sees(page := visit(server.url), "Ask anything")
    return page


def chats(page):
    return page.get_by_role("navigation", name="Chats").get_by_role("link")


def answers(page):
    return page.get_by_role("article", name="Assistant")


def answered(page, text):
    expect(answers(page).last).to_contain_text(text)
    expect(button(page, "Stop")).to_be_hidden()


def act_on(page, title, action):
    chats(page).filter(has_text=title).first.hover()
    button(page, f"{action} {title}").first.click()


def choose(page, opener, name, data):
    with page.expect_file_chooser() as chooser:
        opener.click()
    chooser.value.set_files({"name": name, "mimeType": "", "buffer": data})


def drop(target, name, data):
    dragged = target.page.evaluate_handle(_DRAGGED, [name, base64.b64encode(data).decode()])
    target.dispatch_event("drop", {"dataTransfer": dragged})


def test_chats_are_listed_live_and_are_found_forked_renamed_and_deleted(page, visit, review):
    review(page, "assistant-empty")
    other = visit(page.url)
    say(page, "Walnuts")
    answered(page, "You said: Walnuts")
    click_twice(button(page, "New chat"), 100)
    sees(page, "Ask anything")
    say(page, "Hazels")
    expect(chats(other)).to_have_text(["Hazels", "Walnuts"])

    page.get_by_label("Search chats").fill("said walnut")
    expect(chats(page)).to_have_count(1)
    chats(page).click()
    expect(page.locator("[data-found]")).to_have_text("You said: Walnuts")
    review(page, "assistant-search")
    page.get_by_label("Search chats").fill("")

    act_on(page, "Walnuts", "Fork")
    expect(chats(other)).to_have_text(["Walnuts", "Hazels", "Walnuts"])
    expect(chats(page).first).to_have_attribute("aria-current", "page")
    answered(page, "You said: Walnuts")
    act_on(page, "Walnuts", "Rename")
    page.get_by_label("Name", exact=True).fill(MARKUP)
    page.keyboard.press("Enter")
    expect(chats(other).first).to_have_text(MARKUP)

    act_on(page, "Walnuts", "Delete")
    press(page, "Delete")
    sees(other, "This chat cannot be opened")
    expect(chats(other)).to_have_text([MARKUP, "Hazels"])
    review(other, "assistant-deleted")

    page.set_viewport_size({"width": 390, "height": 800})
    expect(chats(page)).to_have_count(0)
    press(page, "Chats")
    follow(page, "Hazels")
    answered(page, "You said: Hazels")


def test_attached_files_are_read_cited_downloaded_and_deleted(page, model, review):
    uploads = page.get_by_role("list", name="Uploads")
    choose(page, button(page, "Attach files"), "hand book.pdf", HANDBOOK)
    drop(page.get_by_role("log"), "hand book.pdf", samples.picture("PDF"))
    drop(page.get_by_role("log"), "hen.png", samples.picture())
    sees(uploads, "This PDF is a scan")
    review(page, "assistant-attaching")
    press(uploads, "Remove hand book (2).pdf")
    expect(uploads.get_by_role("listitem")).to_have_count(2)

    say(page, "Look up the gate")
    answered(page, "ZX81")
    expect(page.get_by_role("img", name="hen.png")).to_have_js_property("naturalWidth", 60)
    press(page, "hand book.pdf, page 2")
    sources = page.get_by_role("group", name="Sources")
    sees(sources, "The gate code is ZX81.")
    assert downloaded(page, sources.get_by_role("link")) == HANDBOOK.decode()

    press(page, "Files")
    own, shared = (page.get_by_role("region", name=n) for n in ("In this chat", "In all chats"))
    expect(own.get_by_role("link")).to_have_text(["hand book.pdf", "hen.png"])
    choose(page, button(shared, "Add"), "costs.xlsx", samples.workbook())
    expect(shared.get_by_role("link")).to_have_text(["costs.xlsx"])
    say(page, "Look up straw")
    expect(button(page, "costs.xlsx, sheet Costs, row 5")).to_be_visible()
    review(page, "assistant-files")

    press(own, "Delete hand book.pdf")
    press(page, "Delete")
    expect(own.get_by_role("link")).to_have_text(["hen.png"])
    say(page, "Look up ZX81")
    answered(page, "No passage matches")


def test_a_failed_upload_says_why_and_holds_nothing_up(page):
    page.route("**/_files/**", lambda route: route.abort())
    drop(page.get_by_role("log"), "a.txt", b"Lost")
    sees(page.get_by_role("list", name="Uploads"), "The server is not answering")
    say(page, "Hello")
    answered(page, "You said: Hello")


def test_edits_and_new_answers_keep_their_versions(page, review):
    say(page, "One")
    answered(page, "You said: One")
    press(page, "Edit")
    page.get_by_role("textbox", name="Your message").fill("Two")
    press(page.get_by_role("dialog"), "Send")
    answered(page, "You said: Two")
    press(page, "Answer again")
    versions = page.get_by_role("group", name="Versions")
    expect(versions).to_have_text(["2 of 2", "2 of 2"])
    answered(page, "You said: Two")
    review(page, "assistant-versions")

    page.reload()
    button(versions.first, "Earlier version").press("Enter")
    expect(page.get_by_role("article")).to_have_text(["One", "You said: One"])
    expect(versions).to_have_text(["1 of 2"])

    press(page, "Edit")
    page.get_by_role("textbox", name="Your message").fill("Tell a story")
    press(page.get_by_role("dialog"), "Send")
    sees(page, "Once upon a time")
    press(page, "Stop")
    answered(page, "Stopped")
    expect(versions).to_have_text(["3 of 3"])


def test_a_message_can_be_sent_during_a_reply(page, model, review):
    say(page, "Tell a story")
    sees(page, "Once upon a time")
    page.get_by_label("Message", exact=True).fill("With hens")
    review(page, "assistant-replying")
    page.keyboard.press("Enter")
    expect(page.get_by_role("article", name="You")).to_have_count(2)
    model.go_on.set()
    whole = ["Tell a story", "Once upon a time they lived happily.", "With hens"]
    expect(page.get_by_role("article")).to_have_text([*whole, "You said: With hens"])


def test_memories_are_shown_added_edited_and_forgotten(page, review):
    press(page, "Memory")
    panel = page.get_by_role("complementary", name="Memory")
    say(page, "Remember that I keep hens")
    sees(panel, "I keep hens")
    panel.get_by_label("New memory").fill("I live in Leeds")
    page.keyboard.press("Enter")
    press(panel, "Edit I live in Leeds")
    page.get_by_label("Text").fill("I live in York")
    press(page, "Save")
    sees(panel, "I live in York")
    review(page, "assistant-memory")
    press(panel, "Forget I keep hens")
    press(page, "Forget")
    expect(panel.get_by_role("listitem")).to_have_text(["I live in York"])


def test_researchers_work_side_by_side_and_cite_the_chats_files(page, model, review):
    drop(page.get_by_role("log"), "handbook.pdf", HANDBOOK)
    expect(button(page, "Send")).to_be_enabled()
    say(page, "Research: Tell a story; Look up the gate")
    cards = page.get_by_role("region", name="Researcher")
    expect(cards.locator("> details > summary .badge")).to_have_text(["running", "done"])

    page.reload()
    sees(cards.first, "Once upon a time")
    cards.last.locator("summary").first.click()
    press(cards.last, "handbook.pdf, page 2")
    sources = cards.last.get_by_role("group", name="Sources")
    assert downloaded(page, sources.get_by_role("link")) == HANDBOOK.decode()
    review(page, "assistant-research")

    model.go_on.set()
    answered(page, "The tool says")
    expect(cards.locator("> details > summary .badge")).to_have_text(["done", "done"])
    expect(chats(page)).to_have_count(1)


@pytest.mark.needs("bwrap")
def test_a_table_becomes_a_chart_that_is_shown_and_downloaded(page, review):
    drop(page.get_by_role("log"), "egg sales.csv", b"month,eggs\nMay,30\nJune,42\n")
    expect(button(page, "Send")).to_be_enabled()
    say(page, f"Run: {CHART}")
    answered(page, "Saved: ")

    with page.expect_download() as download:
        follow(page, "Download plot-1.png")
    assert download.value.suggested_filename == "plot-1.png"
    with Image.open(download.value.path()) as saved:
        assert BAR_COLOR in [color for _, color in saved.convert("RGB").getcolors(4096)]
    chart = page.get_by_role("img", name="plot-1.png")
    expect(chart).to_have_js_property("naturalWidth", saved.width)

    page.reload()
    expect(chart).to_have_js_property("naturalWidth", saved.width)
    assert downloaded(page, page.get_by_role("link", name="Download total.txt")) == "72"
    answers(page).get_by_text("Run python").click()
    review(page, "assistant-chart")

    say(page, "Link to it")
    answered(page, "one, two, three")
    expect(answers(page).last.get_by_role("link")).to_have_text(["three"])
