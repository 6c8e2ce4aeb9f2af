"""What a reload, a second tab or a slip of the hand must not lose: replies, drafts and settings."""

import json

from playwright.sync_api import expect

from tests.e2e.process import eventually
from tests.ui.visitor import COMPLETIONS, endless, forcing


def saved_reply(user):
    (chat,) = user.exported()
    return next(message for message in chat["messages"] if message["role"] == "assistant")


def test_a_reply_is_picked_up_after_each_reload_and_by_another_tab(visit, smol):
    user = visit(smol.url)
    user.change_requests(**endless("é🦩 "))
    user.send("Go")
    streaming = user.page.locator("[aria-busy] .body")
    expect(streaming).to_contain_text("é🦩")
    user.page.reload()
    expect(streaming).to_contain_text("é🦩")
    eventually(lambda: user.page.wait_for_timeout(500) or saved_reply(user)["content"])
    before = saved_reply(user)
    with user.page.expect_request(lambda request: "&from=" in request.url) as resumed:
        user.page.reload()
    assert not resumed.value.url.endswith("from=0")

    written = ""
    with smol.http.stream("GET", "/v1/stream", params={"conv_id": before["id"]}) as response:
        events = (json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: "))
        while len(written) < len(before["content"]) + 30:
            written += next(events)["choices"][0]["delta"].get("content") or ""
    expect(streaming).to_contain_text(written)

    first = user.page
    user.new_tab(first.url)
    user.button("Stop").click()
    expect(first.locator(".ending")).to_have_text("Stopped")
    assert saved_reply(user)["content"].startswith(written)
    eventually(lambda: not any(slot["is_processing"] for slot in smol.http.get("/slots").json()), 20)


def test_a_reply_goes_on_where_its_connection_broke(visit, smol):
    def cut_in_half(route):
        stream = route.fetch(post_data=json.dumps(route.request.post_data_json | forcing("é🦩 one two three"))).body()
        route.fulfill(body=stream[: len(stream) // 2])

    user = visit(smol.url)
    user.page.route(COMPLETIONS, cut_in_half)
    expect(user.ask("Go")[0].locator(".body")).to_have_text("é🦩 one two three")


def test_an_open_edit_outlives_a_reload_until_it_is_cancelled(visit, smol):
    user = visit(smol.url)
    user.open_chat("Hi")
    user.button("Edit").click()
    user.box("Edited message").fill("Half done")
    user.page.reload()
    expect(user.box("Edited message")).to_have_value("Half done")
    user.button("Cancel").click()
    user.page.reload()
    expect(user.page.locator(".message")).to_contain_text("Hi")
    expect(user.box("Edited message")).to_have_count(0)


def test_drafts_outlive_a_reload_and_stay_with_their_conversation(visit, smol):
    user = visit(smol.url)
    user.box("Message").fill("For a new chat")
    user.open_chat("Hi", "Hello")
    expect(user.box("Message")).to_have_value("")
    user.choose_file("Attach files", "note.txt", b"A note")
    expect(user.button("Remove note.txt")).to_be_visible()
    user.box("Message").fill("For this one")
    user.page.reload()
    expect(user.box("Message")).to_have_value("For this one")
    expect(user.button("Remove note.txt")).to_be_visible()

    user.button("Delete Imported").press("Enter")
    expect(user.box("Message")).to_have_value("For a new chat")
    expect(user.button("Remove note.txt")).to_have_count(0)
    user.button("Undo").click()
    user.page.get_by_role("link", name="Imported").click()
    expect(user.button("Remove note.txt")).to_be_visible()
    _, request = user.reply_to(user.button("Send").click)
    assert request["messages"][-1]["content"] == "File: note.txt\n\nA note\n\nFor this one"
    user.page.reload()
    expect(user.replies).to_have_count(2)
    expect(user.box("Message")).to_have_value("")
    expect(user.button("Remove note.txt")).to_have_count(0)


def test_two_tabs_keep_each_others_settings(visit, smol):
    user = visit(smol.url)
    first = user.page
    user.button("Settings").click()
    user.new_tab()
    user.button("Settings").click()
    first.get_by_label("System prompt").fill("Be brief.")
    expect(user.page.get_by_label("System prompt")).to_have_value("Be brief.")
    user.box("Temperature").fill("0.5")
    user.page = first
    expect(user.box("Temperature")).to_have_value("0.5")
    _, request = user.ask("Hi")
    assert request["temperature"] == 0.5 and request["messages"][0]["content"] == "Be brief."


def test_the_selector_names_the_preset_in_force_and_presets_can_be_undone(visit, smol):
    user = visit(smol.url)
    shown = user.box("Preset").locator("option:checked")

    def save_as_cold(top_k):
        user.box("Top k").fill(top_k)
        expect(shown).to_have_text("Unsaved settings")
        user.box("Preset name").fill("Cold")
        user.button("Save preset").click()

    user.button("Settings").click()
    save_as_cold("1")
    user.page.reload()
    user.button("Settings").click()
    expect(shown).to_have_text("Cold")
    save_as_cold("2")
    user.button("Undo").click()
    user.box("Preset").select_option("Cold")
    expect(user.box("Top k")).to_have_value("1")
    user.button("Undo").click()
    expect(user.box("Top k")).to_have_value("2")
    expect(shown).to_have_text("Unsaved settings")
