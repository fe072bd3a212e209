"""Uses the verdict pages of crates/cli/tests/why/page.rs as a person would. It runs in their folder."""
import json
import pathlib

from browser import Browser

MARKUP = "</script><img src=x onerror=alert(1)>"


def answer(name):
    return json.loads(pathlib.Path(f"{name}.json").read_text())


def agrees_with_the_json(page, name):
    page.open(f"{name}.html")
    said = answer(name)
    assert page.text("#summary") == said["summary"] and page.text("#verdict").lower() in (said["verdict"], "slow")
    assert page.value("sum(data.threads.map((kind) => kind.count))") == said["threads_read"], name
    assert bool(page.texts(".tag")) == bool(said["culprits"]), name
    assert page.value("document.querySelectorAll('.arrow').length === sum(data.findings.slice(0, 3).map((it) => it.drawing.arrows.length))")
    assert page.fits() and page.text("#panel h2"), name
    assert (said.get("cure") or "") in page.text("#explanation"), name


def a_cycle(page):
    page.open("c-lock-order.html")
    assert page.texts(".tag") == ["in the cycle"] * 2 and len(page.texts(".arrow.cycle:not(.inferred)")) == 2
    first, second = page.texts(".box.cycle b")
    page.tap(".box.cycle", second)
    assert second in page.text("#panel h2") and "read from the job" in page.text("#panel dl")
    assert "pthread_mutex_lock" in page.text("#panel pre")
    page.press("f")
    assert first in page.text("#panel h2")
    page.back()
    assert second in page.text("#panel h2")
    page.open("c-lock-order.html", page.value("location.hash"))
    assert second in page.text("#panel h2")

    page.open("c-holder-exited.html")
    assert page.texts(".box.culprit b") == [f"its owner, {answer('c-holder-exited')['culprits'][0]['tid']}"]


def ranks(page):
    page.open("gloo-loader.html", dark=True)
    assert page.is_dark() and page.texts(".grid b") == ["0", "1", "2", "3"] and page.texts(".grid .marked") == ["2"]
    assert sum(map(int, page.texts(".legend b")[:-1])) == 4 and page.texts(".arrow.inferred")
    assert any(row.startswith("ranks 0,1,3in all_reduce") for row in page.texts("#groups .row")), page.text("#groups")
    page.tap(".grid b", "1")
    assert page.text("#panel h2").startswith("rank 1") and "all_reduce" in page.text("#panel pre")
    page.press("ArrowRight")
    assert page.text("#panel h2").startswith("rank 2")

    page.open("gloo-loader.html")
    for _ in range(3):
        page.press("Tab")
    page.press("Enter", "n")
    assert page.value("document.activeElement.matches('.box[aria-current]')") and "rank 1" in page.texts("#panel h2")[1]
    page.press("d")
    assert page.is_dark()


def a_narrow_window(page):
    page.open("gloo-loader.html", size=(400, 640))
    assert page.fits() and page.value("$('panel').offsetHeight") == 0
    page.tap(".box.culprit")
    assert page.fits() and page.value("$('panel').offsetHeight") > 100 and "Culprit" in page.text("#panel dl")
    page.tap("#close")
    assert page.value("$('panel').offsetHeight") == 0


def markup_and_what_was_not_read(page):
    page.open("marked.html")
    assert MARKUP in page.text("#summary") and MARKUP in page.value("document.title") and MARKUP in page.text("#unread")
    assert page.texts(".grid .unread") == ["4", "5"] and "ranks 4,5" in page.text("#unread")
    page.value("for (const {control} of subjects) control?.click()")
    page.tap(".grid .unread")
    assert page.value("document.querySelectorAll('img').length") == 0


def bottlenecks(page):
    page.open("slow.html")
    rows = [found["summary"] for found in answer("slow")["bottlenecks"]]
    assert rows and page.texts("#slow .row > :last-child") == rows
    page.tap("#slow .row")
    assert rows[0] in page.text("#panel p") and "main" in page.text("#panel pre")


with Browser() as browser:
    for file in sorted(pathlib.Path().glob("*.json")):
        if file.stem != "slow":
            agrees_with_the_json(browser, file.stem)
    for check in a_cycle, ranks, a_narrow_window, markup_and_what_was_not_read, bottlenecks:
        check(browser)
