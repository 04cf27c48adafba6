"""A page's parts, found as a person finds them: by what they are and what they say."""

from playwright.sync_api import expect

_HOLD_TIMERS = """(gap) => {
  const [start, held] = [setTimeout, Promise.withResolvers()];
  window.setTimeout = (work, delay, ...rest) =>
    start(delay > gap ? () => held.promise.then(() => work(...rest)) : work, delay, ...rest);
  return () => { window.setTimeout = start; held.resolve(); };
}"""


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def press(scope, name):
    button(scope, name).click()


def follow(scope, name):
    scope.get_by_role("link", name=name).first.click()


def sees(scope, text):
    expect(scope.get_by_text(text).filter(visible=True).first).to_be_visible()


def card(page, title):
    return page.locator("section.card").filter(
        has=page.get_by_role("heading", name=title, exact=True)
    )


def say(page, text):
    expect(button(page, "Send")).to_be_visible()
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


def turn_to(page, section):
    follow(page.get_by_role("navigation"), section)


def tab(page, name):
    page.get_by_role("tab", name=name).click()


def downloaded(page, target):
    with page.expect_download() as download:
        target.click()
    return download.value.path().read_text("utf-8-sig")


def centre_of(target):
    target.hover()
    box = target.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def click_twice(target, milliseconds):
    """Two clicks on one spot, whatever has come to be there. Neither is marked as a double."""
    page, point = target.page, centre_of(target)
    # A busy machine stretches the pause, so timers that should outlast it are made to.
    release = page.evaluate_handle(_HOLD_TIMERS, milliseconds)
    page.mouse.click(*point)
    page.wait_for_timeout(milliseconds)
    page.mouse.click(*point)
    release.evaluate("(release) => release()")
