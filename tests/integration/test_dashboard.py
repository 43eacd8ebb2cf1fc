"""The page in a real Chromium."""

import re
import sys

import pytest
import urllib3
from playwright.sync_api import expect, sync_playwright

from tests.builders import card, share
from tests.cluster import eventually
from tests.needs import program

HOSTILE = "<img src=x onerror=document.title='hacked'>"
LOOPBACK_ONLY = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]


@pytest.fixture
def page():
    chromium = program("chromium", "chromium-browser")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=LOOPBACK_ONLY)
        yield browser.new_page()
        browser.close()


def test_the_page_shows_cards_and_reasons_live_and_names_stay_text(rig, space, plane, page):
    busy = rig.add_node(card(type=f"NVIDIA {HOSTILE}"))
    rig.add_node(card(health=False, slicewise={"version": 1, "fault": HOSTILE}))
    rig.place(share(18000, name="trainer"), busy)
    rig.submit(share(8000, name="waiter"))
    plane.processes.start(
        "dashboard", [sys.executable, "-m", "slicewise", "dashboard", f"--kubeconfig={plane.kubeconfig}", "--port=0"]
    )
    try:
        url = eventually(lambda: re.search(r"http://\S+", plane.processes.log("dashboard")))[0]
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: complaints.append(error))
        page.goto(url)
        expect(page.locator("#waiting")).to_contain_text(f"gpumem 6000 fits now on {busy}")
        expect(page.locator("#waiting")).to_contain_text(HOSTILE)
        expect(page.locator(".node")).to_have_count(2)

        page.get_by_role("searchbox").fill("TRAIN")
        expect(page.locator(".node")).to_have_count(1)
        expect(page.locator(".node")).to_contain_text(HOSTILE)
        page.locator(".card").click()
        expect(page.locator("#detail")).to_contain_text(f"{space.name}/trainer")
        page.get_by_role("searchbox").fill(space.name)
        space.delete("trainer")
        expect(page.locator("#detail")).to_contain_text(f"{space.name}/waiter", timeout=30_000)

        assert (page.title(), page.locator("img").count(), complaints) == ("Slicewise", 0, [])
        assert [each for each in requests if not each.startswith(url)] == []
        assert urllib3.request("GET", f"{url}state", headers={"Host": "evil.example:80"}).status == 403
        assert urllib3.request("POST", f"{url}state").status == 405
    finally:
        plane.processes.stop("dashboard")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
