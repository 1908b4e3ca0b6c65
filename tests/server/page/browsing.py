"""Starts headless Chromium, and uses the page as a person would."""

import contextlib
import importlib.util
import shutil
import sys
import time
from pathlib import Path

from helpers import needs

sys.path.append(str(Path(__file__).parent.parent))

# It costs far less than the whole browser.
CHROMIUM = Path("/usr/lib/chromium/chromium-headless-shell")
PATIENCE = 60
WIDE, PHONE = (1100, 760), (360, 700)

# Chromium's sandbox doesn't start as root or in most containers. It sees only our own page, and
# can look up no host.
FLAGS = [
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--force-prefers-reduced-motion",
]


@contextlib.contextmanager
def chromium():
    driver = shutil.which("chromedriver")
    needs(driver and importlib.util.find_spec("selenium"), "chromium-driver and python3-selenium")
    needs(CHROMIUM.exists(), "chromium-headless-shell")
    from selenium import webdriver
    from selenium.webdriver.chrome.service import Service

    options = webdriver.ChromeOptions()
    options.binary_location = str(CHROMIUM)
    for flag in FLAGS:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "WARNING"})
    with webdriver.Chrome(service=Service(driver), options=options) as browser:
        yield browser


class Page:
    def __init__(self, browser):
        self.browser = browser
        self.run = browser.execute_script

    def leave(self):
        """The next visit is like a first one."""
        self.run("localStorage.clear(); sessionStorage.clear()")
        self.browser.get("about:blank")

    def resize(self, width, height, scale=1):
        metrics = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def texts(self, selector):
        """Of the elements that can be seen."""
        script = """return [...document.querySelectorAll(arguments[0])]
            .filter((found) => found.checkVisibility()).map((found) => found.innerText.trim())"""
        return self.run(script, selector)

    def until(self, look, wanted=True):
        deadline = time.monotonic() + PATIENCE
        while (seen := look()) != wanted and time.monotonic() < deadline:
            time.sleep(0.05)
        assert seen == wanted, f"{seen!r} on a page that says {self.texts('body')}"

    def expect(self, selector, *texts):
        self.until(lambda: self.texts(selector), list(texts))

    def expect_within(self, selector, text):
        self.until(lambda: text in "\n".join(self.texts(selector)))

    def find(self, selector):
        """The last that matches."""
        script = "return [...document.querySelectorAll(arguments[0])].pop()"
        self.until(lambda: self.run(script, selector) is not None)
        return self.run(script, selector)

    def click(self, selector):
        self.find(selector).click()

    def press(self, label):
        self.click(f"button[aria-label='{label}']")

    def type(self, *keys):
        """Into whatever has the focus."""
        self.browser.switch_to.active_element.send_keys(*keys)

    def paste(self, text):
        self.browser.execute_cdp_cmd("Input.insertText", {"text": text})

    def value(self, selector):
        return self.find(selector).get_property("value")

    def choose(self, selector, value):
        script = """const select = document.querySelector(arguments[0]);
            select.value = arguments[1];
            select.dispatchEvent(new Event("change", {bubbles: true}));
            return select.value"""
        self.until(lambda: self.run(script, selector, value), value)

    def start(self, text):
        self.run("document.getElementById('draft').focus()")
        self.paste(text)
        self.type(ENTER)

    def wait_for_reply(self):
        self.expect("#stop")

    def say(self, text):
        self.start(text)
        self.wait_for_reply()

    def problems(self):
        """What has reached the console since the last call. Whatever the Content-Security-Policy
        blocks does, such as any request to another origin."""
        return [entry["message"] for entry in self.browser.get_log("browser")]


# WebDriver's codes for keys. A modifier is held until RELEASE.
RELEASE, ENTER, SHIFT, CONTROL, ESCAPE, UP = "\ue000\ue007\ue008\ue009\ue00c\ue013"
