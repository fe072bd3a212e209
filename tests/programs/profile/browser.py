"""Drives a page in headless Chromium with real input events, over the DevTools pipe."""
import base64
import json
import os
import pathlib
import subprocess
import tempfile
import time


class Browser:
    def __init__(self):
        self.folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        flags = "--headless --disable-gpu --remote-debugging-pipe --disable-background-networking"
        # Chromium's sandbox refuses to start as root.
        flags += " --no-sandbox" if os.geteuid() == 0 else ""
        # Chromium takes commands on descriptor 3 and answers on 4.
        self.process = subprocess.Popen(
            ["sh", "-c", f'exec chromium {flags} --host-resolver-rules="MAP * ~NOTFOUND" "$0" 3<&0 4>&1 >/dev/null',
             f"--user-data-dir={self.folder.name}"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        self.unread, self.count, self.session, self.events = b"", 0, {}, []
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self.session = self.call("Target.attachToTarget", targetId=target, flatten=True)
        for domain in "Page", "Runtime", "Network":
            self.call(f"{domain}.enable")
        self.pages = set()

    def open(self, page, address="", dark=False, size=(1280, 760)):
        self.call("Emulation.setDeviceMetricsOverride", width=size[0], height=size[1], deviceScaleFactor=1, mobile=False)
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self.call("Emulation.setEmulatedMedia", features=[scheme])
        url = pathlib.Path(page).resolve().as_uri()
        self.pages.add(url)
        # Going through a blank page loads it anew even if only the part after # differs.
        for step in "about:blank", url + address:
            self.call("Page.navigate", url=step)
            self.until(f"location.href === {json.dumps(step)} && document.readyState === 'complete'")
        self.value("ready")
        self.settle()
        return self

    def until(self, condition):
        deadline = time.monotonic() + 120
        while not self.value(condition):
            assert time.monotonic() < deadline, f"gave up waiting until {condition}"
            time.sleep(0.01)

    def settle(self):
        """Waits until what follows from a change of layout has been drawn."""
        self.value("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def back(self):
        self.value("new Promise((done) => (addEventListener('popstate', () => done(), {once: true}), history.back()))")

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        faults, self.session = self.faults(), {}
        self.call("Browser.close")
        self.process.wait()
        self.folder.cleanup()
        assert not faults, (faults, failure)

    def call(self, method, **params):
        self.count += 1
        message = {"id": self.count, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while True:
            while b"\0" not in self.unread:
                more = os.read(self.process.stdout.fileno(), 1 << 20)
                assert more, "Chromium has exited"
                self.unread += more
            text, self.unread = self.unread.split(b"\0", 1)
            reply = json.loads(text)
            if reply.get("id") == self.count:
                assert "error" not in reply, reply
                return reply["result"]
            self.events.append(reply)

    def value(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, awaitPromise=True, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def text(self, selector):
        return self.value(f"document.querySelector({json.dumps(selector)}).textContent")

    def texts(self, selector):
        return self.value(f"[...document.querySelectorAll({json.dumps(selector)})].map((found) => found.textContent)")

    def tap(self, selector, text=""):
        """Clicks the middle of the first such element that holds the text, which nothing may cover."""
        point = self.value(f"""{{
            const all = [...document.querySelectorAll({json.dumps(selector)})];
            const found = all.find((one) => one.textContent.includes({json.dumps(text)}));
            found.scrollIntoView({{block: "nearest"}});
            const {{left, top, width, height}} = found.getBoundingClientRect();
            const point = [left + width / 2, top + height / 2];
            found.contains(document.elementFromPoint(...point)) && point
        }}""")
        assert point, f"{selector} is covered"
        self.drag(point, point)

    def is_dark(self):
        return self.value("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] < 128")

    def fits(self):
        return self.value("document.documentElement.scrollWidth <= innerWidth")

    def press(self, *keys):
        for key in keys:
            text, code = {"Enter": ("\r", 13), "Tab": ("", 9), "Escape": ("", 27)}.get(key, (key * (len(key) == 1), 0))
            self.call("Input.dispatchKeyEvent", type="keyDown", key=key, text=text, windowsVirtualKeyCode=code)
            self.call("Input.dispatchKeyEvent", type="keyUp", key=key)

    def drag(self, start, end):
        for kind, (x, y) in ("mouseMoved", start), ("mousePressed", start), ("mouseMoved", end), ("mouseReleased", end):
            self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def click(self, label):
        """Clicks the first box with this text."""
        point = self.value(f"""{{
            const {{box, x, width}} = view.placed.find(({{box}}) => textOf(box) === {json.dumps(label)});
            const {{left, top}} = $("flame").getBoundingClientRect();
            [left + x + width / 2, top + (box.depth + 0.5) * ROW]
        }}""")
        self.drag(point, point)

    def select_time(self, start, end):
        """Drags over this part of the time strip, from 0 to 1."""
        left, top, width = self.value('{const r = $("strip").getBoundingClientRect(); [r.left, r.top, r.width]}')
        self.drag((left + start * width, top + 9), (left + end * width, top + 9))

    def choose(self, menu, text):
        self.value(f"""{{
            const menu = $("{menu}");
            menu.focus();
            menu.value = [...menu.options].find((option) => option.text.startsWith({json.dumps(text)})).value;
            menu.dispatchEvent(new Event("change"));
        }}""")

    def boxes(self):
        """The text, depth and weight of each box drawn, without the callers of the one zoomed to."""
        return self.value("view.placed.filter((p) => !p.outside).map(({box}) => [textOf(box), box.depth, box.size])")

    def faults(self):
        """Exceptions, dialogs, and requests for anything but the page itself."""
        bad = "Runtime.exceptionThrown", "Page.javascriptDialogOpening", "Network.requestWillBeSent"
        found = [event["params"] for event in self.events if event.get("method") in bad]
        return [fault for fault in found if fault.get("request", {}).get("url") not in self.pages]

    def screenshot(self, path):
        pathlib.Path(path).write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))
