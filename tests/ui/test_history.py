import json

from playwright.sync_api import expect

from tests.e2e.process import Server
from tests.ui.visitor import archive


def titles(user):
    return user.page.locator(".chat-row a > span")


def test_search_rename_delete_undo_export_and_import(visit, smol):
    user = visit(smol.url)
    user.ask("Hello")
    user.open_chat("Hi", "A needle in here")
    user.box("Search conversations").fill("NEEDLE")
    expect(titles(user)).to_have_text(["Imported"])
    user.box("Search conversations").fill("")
    expect(titles(user)).to_have_text(["Hello", "Imported"])

    user.button("Rename Imported").press("Enter")
    user.page.keyboard.type("Sewing\n")
    user.button("Delete Sewing").press("Enter")
    expect(titles(user)).to_have_text(["Hello"])
    user.button("Undo").click()
    expect(titles(user)).to_have_text(["Hello", "Sewing"])

    exported = user.download("Export all")
    elsewhere = visit(smol.url)
    elsewhere.choose_file("Import", "all.json", exported.decode().encode("utf-16"))
    expect(elsewhere.toast).to_contain_text("Imported 2 conversations")
    assert json.loads(elsewhere.download("Export all")) == json.loads(exported)


HOLD_THE_DATABASE = """new Promise((held) => (indexedDB.open("slotwise").onsuccess = ({ target }) => {
  const chats = target.result.transaction("chats", "readwrite").objectStore("chats");
  const hold = () => window.released || (chats.count().onsuccess = () => (held(), hold()));
  hold();
}))"""


def test_a_conversation_that_is_slow_to_open_takes_no_keys_and_misplaces_no_message(visit, smol):
    user = visit(smol.url)
    user.open_chat("Hi", "A needle in here")
    user.page.get_by_role("link", name="New chat").click()
    user.ask("Hello")
    user.page.evaluate(HOLD_THE_DATABASE)
    user.page.get_by_role("link", name="Imported").click()
    expect(user.page.get_by_role("link", name="Chat", exact=True)).to_have_attribute("href", "#/chat/imported")
    user.send("Too soon")
    user.box("Search conversations").fill("nee")
    user.page.evaluate("window.released = true")
    expect(user.heading).to_have_text("Imported")
    user.page.keyboard.type("dle")
    expect(user.box("Search conversations")).to_have_value("needle")
    expect(user.box("Message")).to_have_value("Too soon")


def test_a_bad_import_names_its_fault_and_changes_nothing(visit, smol):
    user = visit(smol.url)
    user.open_chat("Keep", "me")
    before = user.download("Export all")
    files = {
        "not valid JSON": archive("a")[:-9],
        "not a slotwise export": b"[]",
        "newer version": archive("a").replace(b'"version": 1', b'"version": 2'),
        "messages[1].content should be text": archive("a", 7),
        "does not lead to a first message": archive("a", "b", parent="m1"),
        "an image held in the file": archive("a", attachments=[{"name": "x", "image": "http://127.0.0.1:1/x"}]),
        "already here": archive("Other", "words"),
    }
    for message, content in files.items():
        user.choose_file("Import", "bad.json", content)
        expect(user.toast).to_contain_text(message)
    assert user.download("Export all") == before


def test_two_tabs_keep_each_others_messages(visit, smol):
    user = visit(smol.url)
    user.open_chat("Hi", "Hello")
    first = user.page
    held = []
    first.route("**/chat/completions", lambda route: held.append(route))
    user.send("From the first")
    user.new_tab(first.url)
    user.button("Rename Imported").press("Enter")
    user.page.keyboard.type("Renamed\n")
    user.ask("From the second")
    held[0].continue_()
    expect(first.locator(".stats", has_text="tok/s")).to_have_count(2)
    expect(user.page.locator(".stats", has_text="tok/s")).to_have_count(2)
    (chat,) = json.loads(user.download("Export all"))["conversations"]
    assert chat["title"] == "Renamed" and len(chat["messages"]) == 6
    assert all(message["content"] and message["finish"] for message in chat["messages"])


def test_history_from_a_newer_version_is_left_alone(visit, smol):
    user = visit(smol.url)
    user.page.evaluate("new Promise((done) => (indexedDB.open('slotwise', 99).onsuccess = done)).then(() => 0)")
    user.page.reload()
    expect(user.toast).to_contain_text("newer version")
    expect(user.ask("Hello")[0]).to_contain_text("tok/s")


def test_a_long_conversation_is_built_a_page_at_a_time(visit, smol):
    user = visit(smol.url)
    user.open_chat(*(f"**{n}**" for n in range(500)))
    expect(user.replies.last.locator("strong")).to_have_text("499")
    expect(user.replies.last).to_be_in_viewport()
    expect(user.page.locator(".message")).to_have_count(40)
    user.button("Show earlier (460 messages)").click()
    expect(user.replies.first.locator("strong")).to_have_text("421")


def test_history_is_readable_when_the_server_has_gone(visit, tiny_model_path):
    with Server("-m", tiny_model_path, "-t", 1) as server:
        user = visit(server.url, tolerating=["net::ERR", "503"])
        user.open_chat("Hi", "**bold**")
        expect(user.replies.locator("strong")).to_be_visible()
        user.page.get_by_role("link", name="New chat").click()
    user.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(user.page.locator(".banner")).to_contain_text("cannot be reached")
    user.page.get_by_role("link", name="Imported").click()
    expect(user.replies.locator("strong")).to_have_text("bold")
    expect(user.button("Send")).to_be_disabled()


def test_the_page_waits_for_a_loading_model(visit, smol):
    user = visit(smol.url, tolerating=["503"])
    user.page.route("**/props", lambda route: route.fulfill(status=503, json={"error": {"message": "Loading model"}}))
    user.page.reload()
    expect(user.page.locator(".banner")).to_contain_text("The model is loading")
    user.page.unroute("**/props")
    expect(user.button("Send")).to_be_enabled()
