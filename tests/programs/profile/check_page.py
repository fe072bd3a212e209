"""Uses the flame graphs of crates/cli/tests/profile/page.rs as a person would. It runs in their folder."""
from browser import Browser

MARKUP = "</script><img src=x onerror=alert(1)>;a&b"


def weight(page, text):
    adds_up(page)
    return sum(size for label, _, size in page.boxes() if label == text)


def adds_up(page):
    """No box is lighter than its children, and the root is what the selected rows weigh."""
    assert page.value("""view.placed.every(({box}) => box.own >= 0) &&
        view.root.size === sum(view.selection.size.filter((_, row) => view.selection.kept[row]))""")


def zooming_and_filters(page):
    page.open("ranks.html")
    assert [weight(page, text) for text in ("all", "early", "late", MARKUP)] == [2000, 1000, 1000, 2000], page.boxes()
    assert page.text("h1").endswith("<i>job</i>") and page.value("document.querySelectorAll('img, h1 *').length") == 0
    page.click("early")
    assert page.text("#detail b") == "early" and weight(page, "late") == 0
    page.press("Backspace")
    assert page.text("#detail b") == MARKUP
    page.press("Escape", "ArrowDown", "ArrowRight")
    assert page.text("#detail b") == "<u>1</u>"
    page.press("0", "i")
    assert sorted(box for box in page.boxes() if box[1] == 1) == [["early", 1, 1000], ["late", 1, 1000]]

    page.press("0")
    assert page.value("state.inverted") is False
    page.choose("group", "rank 1")
    page.press("ArrowDown")
    assert page.text("#detail b") == "<u>1</u>" and weight(page, "all shown") == 1000
    assert "100.0% of what is shown, 50.0% of all" in page.text("#detail span")
    page.select_time(0.6, 0.9)
    late = weight(page, "late")
    assert weight(page, "early") == 0 and 290 <= late <= 310, page.boxes()
    assert page.texts("#thread option")[1:] == [f"<u>1</u> ({late / 100:g} s)"] and "rank 1" in page.text("#shown")


def the_address(page):
    page.open("ranks.html")
    page.tap("#inverted")
    page.press("ArrowDown", "Enter", "/", *"EARL", "Enter")
    boxes, matched, address = page.boxes(), page.text("#matched"), page.value("location.hash")
    assert boxes[0][1] == 1 and matched.startswith("Matched 50.0% of all")
    page.open("ranks.html", address)
    assert (page.boxes(), page.text("#matched")) == (boxes, matched)

    page.open("ranks.html")
    page.click("early")
    page.press("i")
    page.back()
    assert page.text("#detail b") == "early" and weight(page, "all") == 0
    page.back()
    assert weight(page, "all") == 2000
    page.open("ranks.html", "#thread=99&zoom=7.x.1e9&slices=9.2&base=true")
    assert weight(page, "all") == 2000


def searching(page):
    page.open("wall.html")
    assert weight(page, "idler") == 0 and "without 1 idle thread" in page.text("#shown")
    page.press("/", *"[waiting: nap]")
    assert page.text("#matched").startswith("Matched 15.0% of what is shown, 7.5% of all"), page.text("#matched")
    assert page.texts("#legend span") == ["native", "waiting", "match"]
    page.tap("#regex")
    assert page.text("#matched").startswith("Matched 100.0%")
    page.press("r", "/", "Escape")
    assert page.text("#matched") == "" and page.value("$('search').value") == ""

    page.click("wide")
    page.press("/", *"speck", "Enter")
    found = [page.text("#detail b")]
    for key in "nnN":
        page.press(key)
        found.append(page.text("#detail b"))
        assert page.value("view.placed.find(({box}) => box === view.cursor).width") >= 40
    assert found == ["speck_b", "speck_a", "speck_b", "speck_a"], found
    page.press("0", "t")
    assert weight(page, "idler") == weight(page, "main") == 100_000

    page.press("0", "/", *"deepest", "Enter")
    assert page.value("$('scroller').scrollTop") > 0
    page.tap("#reset")
    assert page.value("$('scroller').scrollTop") == 0


def comparing(page):
    page.open("comparison.html", dark=True)
    assert page.is_dark() and "0-750.data" in page.text("#facts")
    page.click("late")
    assert "50.0% of all, 5 s" in page.text("#detail span") and "in the base 25.0%, 2.5 s" in page.text("#detail span")
    assert "+25.0 points" in page.text("#detail span")
    page.select_time(0.8, 0.95)
    assert "+0.0 points" in page.text("#detail span") and "same time of the base" in page.text("#shown")
    page.press("d")
    assert not page.is_dark()

    page.open("edited.html")
    page.click("f (a.py)")
    assert "-30.0 points" in page.text("#detail span"), page.text("#detail span")
    page.tap("#gone button", "<b>old</b>")
    assert page.text("#detail b") == "<b>old</b>" and "gone" in page.text("#detail span")
    assert weight(page, "<b>old</b>") == 10 and weight(page, "all") == 100


def lines_and_bytes(page):
    page.open("memory.html")
    page.click("take (job.c:12)")
    assert "1,500,000 bytes" in page.text("#detail span") and "src/job.c:12" in page.text("#detail span")
    page.press("l")
    assert page.text("#detail b") == "take" and "job.c:12 (75.0%), job.c:20 (25.0%)" in page.text("#detail span")


def a_narrow_window(page):
    page.open("straggler.html", size=(480, 640))
    assert page.fits() and page.value("$('scroller').clientHeight") >= 250
    assert page.value("$('detail').getBoundingClientRect().bottom") <= 640
    page.tap("#verdict summary")
    assert "The other" in page.text("#verdict ul") and page.value("$('scroller').clientHeight") >= 250


with Browser() as browser:
    for check in zooming_and_filters, the_address, searching, comparing, lines_and_bytes, a_narrow_window:
        check(browser)
