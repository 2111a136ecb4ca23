"""Each sort of report in a real browser, by mouse and by keyboard."""

import json
import os
import shutil

import pytest
from report_cases import NASTY, clips, houses, log, maps, photos, shaft, stream
from selenium.webdriver import ActionChains, Chrome, ChromeOptions, ChromeService, Keys
from selenium.webdriver.support.wait import WebDriverWait

pytestmark = [pytest.mark.slow, pytest.mark.draws]

FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking"
FLAGS += " disable-component-update disable-sync disable-dev-shm-usage mute-audio"
SOUNDLY_SHOWN = """return [...document.images].every((one) => one.complete && one.naturalWidth)
    && document.documentElement.scrollWidth <= document.documentElement.clientWidth"""


@pytest.fixture(scope="module")
def chromium():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("needs Debian's chromium and chromium-driver")
    options = ChromeOptions()
    options.binary_location = program
    for flag in FLAGS.split() + ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with Chrome(options, ChromeService(driver)) as browser:
        yield browser


class Tab:
    def __init__(self, browser, page):
        self.browser, self.address = browser, page.absolute().as_uri()
        browser.get_log("performance")
        self.resize(1400)
        browser.get(self.address)

    def resize(self, width):
        screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def one(self, selector):
        return self.browser.find_element("css selector", selector)

    def press(self, *keys):
        ActionChains(self.browser, duration=0).send_keys(*keys).perform()
        return self.browser.switch_to.active_element

    def wait_for(self, script, *arguments):
        wait = WebDriverWait(self.browser, 60, 0.05)
        wait.until(lambda browser: browser.execute_script(script, *arguments))

    def require_clean(self):
        """The page fits both widths, has logged nothing, and has asked for nothing but itself."""
        for width in (380, 1400):
            self.resize(width)
            self.wait_for(SOUNDLY_SHOWN)
        assert self.browser.get_log("browser") == []
        events = [json.loads(e["message"])["message"] for e in self.browser.get_log("performance")]
        asked = {
            e["params"]["request"]["url"] for e in events if e["method"].endswith("WillBeSent")
        }
        assert {url for url in asked if not url.startswith("data:")} == {self.address}


@pytest.fixture
def tab(chromium, run_of, write):
    yield (own := Tab(chromium, run_of(write).report("page.html")))
    own.require_clean()


def play_a_clip(tab, place):
    tab.one(f"{place} .play").click()
    tab.wait_for("return arguments[0].ended", tab.one(f"{place} audio"))


@pytest.mark.parametrize(
    ("write", "shown"), [(photos, "img"), (clips, "audio"), (log, "svg"), (maps, "img")]
)
def test_a_click_on_a_cell_shows_its_examples(tab, shown):
    for button in tab.all("#matrix button")[::-1]:
        button.click()
        assert len(tab.all(f"#cell li > {shown}")) == int(button.text)
        assert button.get_attribute("aria-pressed") == "true"
    if shown == "audio":
        play_a_clip(tab, "#cell")


@pytest.mark.parametrize("write", [photos])
def test_the_matrix_works_by_keyboard(tab):
    assert tab.one("#cell h3").text == "“=cat” taken for “dog”"
    assert tab.press(*[Keys.TAB] * (len(tab.all("nav a")) + 1)).text == "2"
    assert tab.press(Keys.ARROW_DOWN, Keys.ARROW_LEFT, Keys.ENTER).text == "1"
    assert tab.one("#cell h3").text == f"“dog” taken for “{NASTY}”"
    assert tab.one("#cell b").text == "test/dog/wrong-0.png"
    assert tab.press(Keys.TAB, Keys.ENTER).get_attribute("data-cell")
    assert len(tab.all("#cell li")) == 2


@pytest.mark.parametrize("write", [houses])
def test_a_regression_shows_its_charts_and_rows(tab):
    assert len(tab.all("#errors .charts img")) == 2
    tab.one("#errors summary").send_keys(Keys.ENTER)
    assert [row.is_displayed() for row in tab.all("#errors dl")] == [True] * 12


@pytest.mark.parametrize("write", [shaft, stream])
def test_dragging_the_threshold_trades_misses_for_false_alarms(tab, write):
    def state():
        return tab.one("output").text, len(tab.all("#alarms .over")), len(tab.all("#misses .under"))

    stored, point = state(), tab.one("#curve i")
    tab.browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", point)
    drag = ActionChains(tab.browser, duration=0).click_and_hold(point)
    drag.move_to_element_with_offset(tab.one("#curve"), 200, 130).release().perform()
    words, alarms, misses = state()
    assert words != stored[0] and alarms > stored[1] and misses <= stored[2]
    tab.one("#slider").send_keys(Keys.END)
    assert state()[1] == 0 and state()[2] >= stored[2]
    tab.press(Keys.TAB, Keys.ENTER)
    assert state() == stored
    if write is stream:
        play_a_clip(tab, "#alarms")
