import json
from pathlib import Path

from playwright.sync_api import expect

from tests.e2e.process import Server
from tests.ui.visitor import archive

RELEASED = Path(__file__).parents[1] / "released"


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


def test_search_opens_the_branch_and_the_message_that_matched(visit, smol):
    user = visit(smol.url)
    file = json.loads(archive(*("a needle" if n == 5 else f"**hay** {n}" for n in range(80))))
    file["conversations"][0]["messages"].append({"id": "newer", "created": 99, "role": "user", "content": "Other"})
    user.choose_file("Import", "chats.json", json.dumps(file).encode())
    user.page.get_by_role("link", name="Imported").click()
    expect(user.page.locator(".message .body")).to_have_text(["Other"])
    user.box("Search conversations").fill("needle")
    user.page.get_by_role("link", name="a needle").click()
    expect(user.replies.last.locator("strong")).to_have_text("hay")
    expect(user.page.locator(".found .body")).to_have_text("a needle")
    expect(user.page.locator(".found")).to_be_in_viewport()


def test_a_double_click_deletes_one_conversation(visit, smol):
    user = visit(smol.url)
    user.choose_file("Import", "all.json", (RELEASED / "conversations-955261c.json").read_bytes())
    expect(titles(user)).to_have_count(2)
    newest, other = titles(user).all_inner_texts()
    titles(user).first.hover()
    user.double_click(f"Delete {newest}")
    expect(titles(user)).to_have_text([other])


def test_a_finished_export_completes_one_taken_in_the_middle_of_a_reply(visit, smol):
    user = visit(smol.url)
    user.open_chat("Hi", "", finish=None)
    for text, finish, message in (
        ("Hel", None, "Imported 1"),
        ("Hello", "stop", "Imported 1"),
        ("Hel", None, "already here"),
    ):
        user.choose_file("Import", "chats.json", archive("Hi", text, finish=finish))
        expect(user.toast).to_contain_text(message)
        user.toast.get_by_label("Dismiss").click()
    expect(user.replies.locator(".body")).to_have_text("Hello")
    expect(user.replies).not_to_contain_text("Unfinished")


def test_a_conversation_that_another_tab_deleted_exports_as_it_is_shown(visit, smol):
    user = visit(smol.url)
    user.open_chat("Hi", "Hello")
    first = user.page
    user.new_tab()
    user.button("Delete Imported").press("Enter")
    user.page = first
    expect(titles(user)).to_have_count(0)
    (chat,) = json.loads(user.download("Export this conversation"))["conversations"]
    assert [message["content"] for message in chat["messages"]] == ["Hi", "Hello"]


def test_the_released_pages_profile_and_export_open_whole(visit, smol):
    """Both were recorded from the page of commit 955261c. The profile is Playwright's `storage_state`."""
    export = (RELEASED / "conversations-955261c.json").read_bytes()
    profile = json.loads((RELEASED / "profile-955261c.json").read_bytes())
    profile["origins"][0]["origin"] = smol.url
    upgraded, importer = visit(smol.url, storage_state=profile), visit(smol.url)
    importer.choose_file("Import", "all.json", export)
    for user in (upgraded, importer):
        user.page.get_by_role("link", name="Read this").click()
        expect(user.replies.locator(".branches")).to_have_text("2 / 2")
        expect(user.page.locator(".attachment")).to_have_text("note.txt")
        assert user.exported() == json.loads(export)["conversations"]
    upgraded.button("Settings").click()
    expect(upgraded.box("Preset")).to_have_value("Brief")
    assert upgraded.ask("And?")[1]["messages"][0] == {"role": "system", "content": "Be brief."}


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
    (chat,) = user.exported()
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
    user.page.route("**/props*", lambda route: route.fulfill(status=503, json={"error": {"message": "Loading model"}}))
    user.page.reload()
    expect(user.page.locator(".banner")).to_contain_text("The model is loading")
    user.page.unroute("**/props*")
    expect(user.button("Send")).to_be_enabled()
