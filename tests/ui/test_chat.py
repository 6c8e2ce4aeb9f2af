import json

from playwright.sync_api import expect

from tests.e2e.process import eventually
from tests.ui.visitor import forcing

MARKDOWN = "# Hi\n\n| a | b |\n|---|---|\n| 1 | 2 |\n\n```python\ndef f():\n    return 1\n```\n"
HOSTILE = """<script>document.title = "x"</script> <img src="http://127.0.0.1:1/a" onerror="document.title = 'x'">

![leak](http://127.0.0.1:1/b) [click](javascript:document.title='x') <iframe src="/"></iframe>

```"><img src=x>
</code></pre><style>* { display: none }</style>
```
"""


def said(request):
    return [message["content"] for message in request["messages"]]


def test_a_reply_streams_shows_its_figures_and_outlives_a_reload(visit, smol):
    user = visit(smol.url)
    expect(user.box("Message")).to_be_focused()
    user.page.keyboard.type("What is the capital of France?\n")
    expect(user.replies).to_contain_text("Paris")
    expect(user.button("Regenerate")).to_be_visible()
    reply, request = user.ask("And of Italy?")
    assert [message["role"] for message in request["messages"]] == ["user", "assistant", "user"]
    speed, wait, cached, context = reply.locator(".stats b").all_inner_texts()
    assert float(speed) > 0 and wait.endswith("s") and int(cached) > 30 and context.endswith("/ 4,096")
    user.page.reload()
    expect(user.replies).to_have_count(2)
    expect(user.replies.first).to_contain_text("Paris")


def test_markdown_is_shown_as_it_streams_and_code_can_be_copied(visit, smol):
    user = visit(smol.url)
    endless = forcing(MARKDOWN + "\n")
    user.change_requests(**endless | {"grammar": endless["grammar"] + " [a-z ]+ [\\x7f]"})
    user.send("Go")
    expect(user.page.locator("[aria-busy] td")).to_have_text(["1", "2"])
    expect(user.page.locator("[aria-busy] .keyword")).to_have_text(["def", "return"])
    user.button("Stop").click()
    expect(user.replies).to_contain_text("Stopped")
    eventually(lambda: not any(slot["is_processing"] for slot in smol.http.get("/slots").json()), 20)
    user.button("Copy code").click()
    assert user.clipboard == "def f():\n    return 1"


def test_hostile_text_stays_text(visit, smol):
    user = visit(smol.url)
    user.open_chat(
        HOSTILE, HOSTILE, reasoning=HOSTILE, calls=[{"id": "1", "name": "<img src=x>", "arguments": HOSTILE}]
    )
    expect(user.replies.get_by_role("link")).to_have_text(["http://127.0.0.1:1/a", "[image: leak]"])
    expect(user.replies).to_contain_text('<script>document.title = "x"</script>')
    expect(user.page.locator(".messages").locator("img, script, style, iframe, [onerror]")).to_have_count(0)
    assert user.page.title() == "Chat · slotwise"


def test_edit_regenerate_and_continue_make_branches(visit, smol):
    user = visit(smol.url)
    user.force("one")
    user.ask("First")
    user.force("two")
    reply, request = user.reply_to(user.button("Regenerate").click)
    assert said(request) == ["First"]
    user.force(" more")
    reply, request = user.reply_to(user.button("Continue").click)
    assert said(request) == ["First", "two"]
    expect(reply.locator(".body")).to_have_text("two more")
    expect(reply.locator(".branches")).to_have_text("3 / 3")

    user.button("Edit").first.click()
    user.box("Edited message").fill("Second")
    assert said(user.reply_to(user.button("Save and send").click)[1]) == ["Second"]
    for _ in range(3):
        user.button("Previous version").last.click()
    expect(user.page.locator(".message .body")).to_have_text(["First", "one"])
    user.page.reload()
    expect(user.page.locator(".message .body")).to_have_text(["First", "one"])


def test_settings_presets_schemas_and_probabilities(visit, smol):
    user = visit(smol.url)
    user.button("Settings").click()
    expect(user.box("Temperature")).to_have_attribute("placeholder", "0")
    user.page.get_by_label("JSON schema").fill("{")
    user.send("Hello")
    expect(user.toast).to_contain_text("not valid JSON")
    expect(user.box("Message")).to_have_value("Hello")

    user.page.get_by_label("JSON schema").fill(json.dumps({"const": {"ok": "é🦩"}}))
    user.page.get_by_label("System prompt").fill("Be brief.")
    user.box("Token limit").fill("60")
    user.box("Record token probabilities").check()
    user.box("Preset name").fill("Strict")
    user.button("Save preset").click()
    user.button("Reset to the server's defaults").click()
    expect(user.box("Token limit")).to_have_value("")
    user.box("Preset").select_option("Strict")

    reply, request = user.ask("Hello")
    assert said(request) == ["Be brief.", "Hello"] and request["max_tokens"] == 60 and "temperature" not in request
    assert json.loads(reply.locator("pre").inner_text()) == {"ok": "é🦩"}
    user.button("Colour by probability").click()
    assert json.loads(reply.locator(".tokens").inner_text()) == {"ok": "é🦩"}
    reply.locator(".tokens").press("ArrowRight")
    expect(reply.locator(".guesses")).to_contain_text("%")


def test_reasoning_and_tool_calls_fold_and_a_result_can_be_given(visit, smol):
    """The test model does neither, so this one stream is written here."""
    deltas = [
        {"reasoning_content": "Hmm, "},
        {"reasoning_content": "a tool."},
        {"tool_calls": [{"index": 0, "id": "c1", "function": {"name": "ring", "arguments": '{"times"'}}]},
        {"tool_calls": [{"index": 0, "function": {"arguments": ": 2}"}}]},
    ]
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": "tool_calls"}]
    stream = "".join(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices) + "data: [DONE]\n\n"
    user = visit(smol.url)
    user.page.route("**/chat/completions", lambda route: route.fulfill(body=stream), times=1)
    reply, _ = user.ask("Ring twice")
    for summary, inside in (("Reasoning", "Hmm, a tool."), ("Calls ring", '{"times": 2}')):
        expect(reply.get_by_text(inside)).to_be_hidden()
        reply.get_by_text(summary).click()
        expect(reply.get_by_text(inside)).to_be_visible()
    reply, request = user.ask("rang")
    assert request["messages"][-1] == {"role": "tool", "content": "rang", "tool_call_id": "c1"}
    expect(reply).to_contain_text("tok/s")


def test_text_files_attach_and_other_files_say_why_not(visit, smol):
    user = visit(smol.url)
    user.choose_file("Attach files", "cat.png", b"\x89PNG", "image/png")
    expect(user.toast).to_contain_text("cannot see images")
    user.choose_file("Attach files", "a.bin", b"\0\1")
    expect(user.toast).to_contain_text("not a text file")
    dropped = user.page.evaluate_handle("{ const d = new DataTransfer(); d.items.add(new File(['café'], 'n.txt')); d }")
    user.page.locator(".conversation").dispatch_event("drop", {"dataTransfer": dropped})
    expect(user.button("Remove n.txt")).to_be_visible()
    assert said(user.ask("Read it")[1]) == ["File: n.txt\n\ncafé\n\nRead it"]


def test_a_full_context_is_explained(visit, smol):
    reply, _ = visit(smol.url, tolerating=["400"]).ask("word " * 5000)
    expect(reply.get_by_role("alert")).to_contain_text("The context is full")
