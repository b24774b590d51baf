"""Headless Chromium, driven over its debugging pipe (the Chrome DevTools Protocol)."""
import base64
import itertools
import json
import socket
import subprocess

from .process import PATIENCE, need, wait_until


class Browser:
    """One tab. `notices` has what the browser said unasked since the page was opened."""

    def __init__(self, profile, width=1280, height=900):
        self._pipe, theirs = socket.socketpair()
        self._pipe.settimeout(6 * PATIENCE)
        # Chromium reads commands from descriptor 3 and answers on 4.
        with theirs:
            self._process = subprocess.Popen(
                ["sh", "-c", 'exec "$@" 3<&0 4<&0 </dev/null', "sh", need("chromium"), "--headless",
                 "--no-sandbox", "--disable-gpu", "--hide-scrollbars", "--remote-debugging-pipe",
                 f"--user-data-dir={profile}"],
                stdin=theirs, stderr=subprocess.DEVNULL, env={"PATH": "/usr/bin:/bin",
                                                              "HOME": str(profile)})
        self._ids, self._unread, self._session, self.notices = itertools.count(1), b"", {}, []
        tab = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **tab)
        for domain in ("Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.resize(width, height)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._pipe.close()
        try:
            self._process.wait(PATIENCE)
        finally:
            self._process.kill()

    def _receive(self):
        while b"\0" not in self._unread:
            data = self._pipe.recv(1 << 20)
            assert data, "Chromium has gone"
            self._unread += data
        message, self._unread = self._unread.split(b"\0", 1)
        return json.loads(message)

    def call(self, method, **params):
        command = {"id": next(self._ids), "method": method, "params": params, **self._session}
        self._pipe.sendall(json.dumps(command).encode() + b"\0")
        while (message := self._receive()).get("id") != command["id"]:
            self.notices.append(message)
        assert "error" not in message, message
        return message["result"]

    def resize(self, width, height=900):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height,
                  deviceScaleFactor=1, mobile=False)

    def open(self, page, scheme="light", timeout=PATIENCE):
        """`page` is a path or a URL."""
        url = page if isinstance(page, str) else page.as_uri()
        self.call("Page.navigate", url="about:blank")
        self.notices.clear()
        self.call("Emulation.setEmulatedMedia",
                  features=[{"name": "prefers-color-scheme", "value": scheme}])
        self.call("Page.navigate", url=url)
        wait_until(lambda: self.evaluate("[location.href, document.readyState]")
                   == [url, "complete"], "the page to load", timeout)

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        return self.evaluate(
            f"[...document.querySelectorAll({json.dumps(selector)})].map(e => e.textContent)")

    def press(self, *keys):
        for key in keys:
            text = {"text": key} if len(key) == 1 else {}
            self.call("Input.dispatchKeyEvent", type="keyDown", key=key, **text)
            self.call("Input.dispatchKeyEvent", type="keyUp", key=key)

    def click(self, selector):
        """With the mouse, so it fails to act on what is covered or disabled."""
        x, y = self.evaluate(f"""(e => {{
            e.scrollIntoView({{block: "nearest"}});
            const box = e.getClientRects()[0];
            return [box.left + box.width / 2, box.top + box.height / 2];
        }})(document.querySelector({json.dumps(selector)}))""")
        for change in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=change, x=x, y=y, button="left",
                      clickCount=1)

    def choose(self, select, value):
        self.evaluate(f"""(e => {{
            e.value = {json.dumps(value)};
            e.dispatchEvent(new Event("input"));
        }})(document.querySelector({json.dumps(select)}))""")

    def screenshot(self):
        """Of the whole page."""
        size = self.call("Page.getLayoutMetrics")["cssContentSize"]
        return base64.b64decode(self.call("Page.captureScreenshot", captureBeyondViewport=True,
                                          clip={**size, "scale": 1})["data"])

    @property
    def errors(self):
        """Exceptions, and what the browser blocked or failed to load."""
        return [notice["params"] for notice in self.notices
                if notice.get("method") in ("Runtime.exceptionThrown", "Log.entryAdded")]

    @property
    def requested_urls(self):
        return [notice["params"]["request"]["url"] for notice in self.notices
                if notice.get("method") == "Network.requestWillBeSent"]
