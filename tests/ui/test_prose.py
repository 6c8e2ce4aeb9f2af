"""How replies look: links, formulas and the direction of text."""

from playwright.sync_api import expect

LINK = "https://a.test/Mole_(unit)"
REPLY = rf"""It costs $5 and $10, and $\frac{{a}}{{b}}$ (see {LINK}).

$$\href{{javascript:alert(1)}}{{x}} \style{{position:fixed}}{{y}} {"+ x" * 200}$$

- שלום עולם!

`code` مرحبا بالعالم!"""
# Whether the last character is drawn to the left of the one three before it, with the line against the right edge.
RUNS_LEFTWARD = """(element) => {
  const text = element.lastChild, range = new Range();
  const left = (back) => {
    range.setStart(text, text.length - back);
    range.setEnd(text, text.length - back + 1);
    return range.getBoundingClientRect().left;
  };
  const [last, earlier] = [left(1), left(4)];
  range.selectNodeContents(element);
  return last < earlier && element.getBoundingClientRect().right - range.getBoundingClientRect().right < 2;
}"""


def test_links_formulas_and_right_to_left_text(visit, smol):
    user = visit(smol.url)
    user.open_chat("מה שלומך?", REPLY)
    reply = user.replies.last
    expect(reply.get_by_role("link")).to_have_attribute("href", LINK)
    expect(reply).to_contain_text("It costs $5 and $10, and ")
    above, below = (part.bounding_box() for part in reply.locator("mfrac > *").all())
    assert above["y"] + above["height"] <= below["y"]
    expect(reply.locator("math")).to_have_count(2)
    expect(reply.locator("math [href], math [style]")).to_have_count(0)
    assert user.page.locator(".scroller").evaluate("(each) => each.scrollWidth <= each.clientWidth")

    for text in (user.page.locator(".message p.plain"), reply.locator("li"), reply.locator(".prose > p").last):
        assert text.evaluate(RUNS_LEFTWARD)
    expect(reply.locator(".prose > p").first).to_have_css("direction", "ltr")
    user.box("Message").press_sequentially("שלום!")
    user.box("Message").click(position={"x": user.box("Message").bounding_box()["width"] - 3, "y": 15})
    expect(user.box("Message")).to_have_js_property("selectionStart", 0)  # the text starts at the right edge
