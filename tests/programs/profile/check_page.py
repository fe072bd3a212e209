"""Uses the page of crates/cli/tests/profile/page.rs as a person would. Arguments: that page, and a comparison."""
import sys

from browser import Browser

MARKUP = "</script><img src=x onerror=alert(1)>;a&b"


def weight(page, text):
    return sum(now for label, _, now in page.boxes() if label == text)


with Browser(sys.argv[1]) as page:
    assert [weight(page, text) for text in ("all", "early", "late", MARKUP)] == [2000, 1000, 1000, 2000], page.boxes()
    assert page.text("h1").endswith("<i>job</i>") and page.value("document.querySelectorAll('img, h1 *').length") == 0

    page.click("early")
    assert page.text("#detail b") == "early" and weight(page, "late") == 0
    page.press("Backspace")
    assert page.text("#detail b") == MARKUP
    page.press("Escape", "ArrowDown", "ArrowRight")
    assert page.text("#detail b") == "<u>1</u>"

    page.press("/", *"EARL", "Enter")
    assert page.text("#matched").startswith("50.0% matched") and page.text("#detail b") == "early"
    page.press("0", "i")
    assert sorted(box for box in page.boxes() if box[1] == 1) == [["early", 1, 1000], ["late", 1, 1000]]

    page.press("0", "i")
    page.choose("thread", "<u>0</u>")
    assert weight(page, "all") == 1000 and weight(page, "<u>1</u>") == 0
    page.press("0")
    page.choose("group", "rank 1")
    assert weight(page, "all") == 1000 and weight(page, "<u>0</u>") == 0

    page.press("0")
    page.select_time(0.6, 0.9)
    assert weight(page, "early") == 0 and 580 <= weight(page, "late") <= 620, page.boxes()

    background = "getComputedStyle(document.body).backgroundColor"
    light = page.value(background)
    page.press("d")
    assert page.value(background) != light
    assert page.faults() == [], page.faults()

with Browser(sys.argv[2], dark=True) as page:
    assert page.value(background) != light
    page.click("late")
    assert "+25.0 points" in page.text("#detail span"), page.text("#detail span")
    assert page.faults() == [], page.faults()
