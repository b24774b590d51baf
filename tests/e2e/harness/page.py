"""Reading the page of `yett report` and `yett watch --web` in a harness.browser.Browser."""
import json
import os
import pathlib

# Each visible text whose contrast with what is behind it is under WCAG AA's 4.5 to 1.
LOW_CONTRAST = """(() => {
    const channels = colour => colour.match(/[\\d.]+/g).map(Number);
    const luminance = colour => channels(colour).slice(0, 3).map(c => c / 255)
        .map(c => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4)
        .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0);
    const behind = e => channels(getComputedStyle(e).backgroundColor)[3] === 0 ?
        behind(e.parentElement) : getComputedStyle(e).backgroundColor;
    const faded = e => e && (getComputedStyle(e).opacity < 1 || faded(e.parentElement));
    return [...document.querySelectorAll("body *")].filter(e =>
        e.checkVisibility() && !e.matches(":disabled") &&
        [...e.childNodes].some(node => node.data?.trim())).filter(e => {
            const [a, b] = [getComputedStyle(e).color, behind(e)].map(c => luminance(c) + 0.05);
            return faded(e) || Math.max(a / b, b / a) < 4.5;
        }).map(e => e.outerHTML);
})()"""
# Whatever is wider than its box or the window, and each row whose text has under 240 px.
CLIPPED = """[...document.querySelectorAll("html, .card, #totals div, #events, .subject")].filter(
    e => e.checkVisibility() && (e.scrollWidth > e.clientWidth + 1 ||
                            e.matches(".subject") && e.clientWidth < 240)
).map(e => e.outerHTML.slice(0, 200))"""


def totals(browser):
    return dict(browser.evaluate("""[...document.querySelectorAll('#totals div')].map(
        e => [e.firstChild.textContent, e.lastChild.firstChild.data])"""))


def lanes(browser):
    return dict(browser.evaluate("""[...document.querySelectorAll('.lane')].map(
        e => [e.firstElementChild.textContent, e.lastElementChild.textContent])"""))


def table(browser, name):
    """The first line of each cell."""
    return browser.evaluate(f"""[...document.querySelectorAll('#{name} tbody tr')].map(
        row => [...row.cells].map(cell => cell.firstChild.textContent))""")


def size(amount):
    power = min((max(amount, 1).bit_length() - 1) // 10, 4)
    return f"{amount / 1024 ** power:.{1 if power else 0}f} {'B KiB MiB GiB TiB'.split()[power]}"


def assert_totals_equal_summary(browser, yett, record, *flags):
    total = json.loads(yett("log", "--summary", "--json", record, *flags).stdout)["total"]
    shown = totals(browser)
    del shown["Files changed"]
    assert shown == {
        "Requests": f"{total['allowed']:,}", "Refused": f"{total['refused']:,}",
        "Sent": size(total["bytes_up"]), "Received": size(total["bytes_down"]),
        "Tokens in": f"{total['input_tokens']:,}", "Tokens out": f"{total['output_tokens']:,}",
        "Cost": f"${total['usd']:.{4 if 0 < total['usd'] < 1 else 2}f}"}


def assert_readable(browser, name):
    """With $YETT_SCREENSHOTS set to a folder, also saves NAME.png there."""
    if folder := os.environ.get("YETT_SCREENSHOTS"):
        pathlib.Path(folder, f"{name}.png").write_bytes(browser.screenshot())
    assert browser.evaluate(CLIPPED) == []
    assert browser.evaluate(LOW_CONTRAST) == []
