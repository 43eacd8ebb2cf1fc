"""The page in a real Chromium."""

import json
import re
import signal
import sys

import pytest
import urllib3
from playwright.sync_api import expect, sync_playwright

from tests.builders import card, gang_of, share, unique
from tests.cluster import eventually
from tests.needs import program
from tests.proxy import FaultyProxy, Trouble

HOSTILE = "<img src=x onerror=document.title='hacked'>"
LOOPBACK_ONLY = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
LONG_NAME = "llama-3-70b-instruct-finetune-with-a-very-long-descriptive-name-worker-replica-7d9f8b6c5-x7k2p"
SOON = {"timeout": 30_000}


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium", "chromium-browser")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=LOOPBACK_ONLY)
        yield launched
        launched.close()


@pytest.fixture
def page(browser):
    made, complaints = browser.new_page(), []
    made.on("pageerror", lambda error: complaints.append(error))
    yield made
    made.close()
    assert complaints == []


@pytest.fixture
def serve(plane):
    """Starts the dashboard, and returns its address and its process."""
    name = unique("dashboard")

    def start(kubeconfig=plane.kubeconfig):
        plane.processes.start(
            name, [sys.executable, "-m", "slicewise", "dashboard", f"--kubeconfig={kubeconfig}", "--port=0"]
        )
        return eventually(lambda: re.search(r"http://\S+", plane.processes.log(name)))[0], plane.processes[name]

    yield start
    plane.processes.stop(name)


def test_the_page_answers_where_why_who_and_what_is_broken_and_names_stay_text(rig, space, page, serve):
    busy = rig.add_node(card("GPU-busy", type=f"NVIDIA {HOSTILE}"))
    rig.add_node(card(health=False, slicewise={"version": 1, "fault": HOSTILE}))
    rig.place(share(18000, name="trainer"), busy)
    rig.submit(share(8000, name="waiter"))
    url, _ = serve()
    requests, detail, rows = [], page.locator("#detail"), page.locator(".pod")
    page.on("request", lambda request: requests.append(request.url))
    page.goto(url)

    rows.filter(has_text="waiter").click()
    for said in (f"gpumem 6000 fits now on {busy}", HOSTILE, f"In its way: {space.name}/trainer"):
        expect(detail).to_contain_text(said)
    page.reload()  # As if the link had been shared.
    expect(detail).to_contain_text("gpumem 6000 fits now")

    page.get_by_role("link", name="Problems (2)").click()
    expect(page.locator(".box").first).to_contain_text(f"has failed{HOSTILE}")
    page.go_back()
    for words in ("TRAIN", "gpu-busy", f"nvidia {space.name}/"):
        page.get_by_role("searchbox").fill(words)
        expect(rows).to_have_text([re.compile(f"trainer{busy} · card 0 · 18,000 MiB")])
        expect(page.locator(".node")).to_have_count(1)
    page.get_by_role("searchbox").fill(busy)
    page.locator(".card").click()
    expect(detail.locator("table")).to_contain_text(f"{space.name}/trainer")
    space.delete("trainer")
    expect(detail.locator("table")).to_contain_text(f"{space.name}/waiter", **SOON)

    assert (page.title(), page.locator("img").count()) == ("Slicewise", 0)
    assert [each for each in requests if not each.startswith(url)] == []
    assert json.loads(urllib3.request("GET", f"{url}state").data)["waiting_count"] == 0
    assert urllib3.request("GET", f"{url}state", headers={"Host": "evil.example:80"}).status == 403
    assert urllib3.request("POST", f"{url}state").status == 405


def test_a_narrow_window_works_by_keyboard_and_an_update_keeps_focus_and_selection(rig, space, page, serve):
    name = rig.add_node(card("GPU-a"), card("GPU-b"))
    space.bind_by_hand(share(1000, cores=100, name=LONG_NAME), name, "GPU-b,NVIDIA,1000,100:;")
    page.set_viewport_size({"width": 390, "height": 600})
    page.goto(serve()[0])
    second = page.get_by_role("link", name=f"{name}, card 1, NVIDIA A30: full")
    expect(second).to_be_visible()

    page.get_by_role("link", name="Usage").focus()
    for key in ("Tab", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#detail table")).to_be_in_viewport(ratio=1)
    page.evaluate("getSelection().selectAllChildren(document.querySelector('#detail td a'))")
    second.focus()
    space.bind_by_hand(share(12000, name="new"), name, "GPU-a,NVIDIA,12000,0:;")
    expect(page.get_by_role("link", name="card 0, NVIDIA A30: 50% booked")).to_be_visible(**SOON)
    expect(second).to_be_focused()
    assert page.evaluate("getSelection().toString()") == f"{space.name}/{LONG_NAME}"

    page.keyboard.press("/")
    page.keyboard.type("llama")
    expect(page.locator(".pod")).to_be_visible()
    lines_of_figures = "[...document.querySelectorAll('.figure')].map((each) => each.getClientRects().length)"
    assert (max(page.evaluate(lines_of_figures)), page.evaluate("document.documentElement.scrollWidth")) == (1, 390)


def test_old_data_is_marked_with_its_age_and_the_last_reasons_stay(rig, space, plane, release, page, serve):
    rig.add_node()
    rig.submit(share(30000))
    alert = page.get_by_role("alert")
    with FaultyProxy(plane) as proxy:
        url, process = serve(proxy.kubeconfig(release.scheduler_token))
        page.goto(f"{url}#pod={space.name}/p")
        expect(page.locator("#detail")).to_contain_text("needs 30000 MiB")
        expect(alert).to_be_hidden()

        proxy.troubles = (Trouble(lambda request: True),)
        expect(alert).to_contain_text(re.compile(r"Out of date, by up to \d+ s: .*API server"), **SOON)
        process.send_signal(signal.SIGSTOP)
        try:
            expect(alert).to_contain_text("slicewise dashboard does not answer", **SOON)
            expect(page.locator("#detail")).to_contain_text("needs 30000 MiB")
        finally:
            process.send_signal(signal.SIGCONT)


def test_the_gangs_view_says_why_a_gang_waits_and_leads_to_its_pod(rig, space, gangs, page, serve):
    rig.add_node()
    gangs.submit(*gang_of("train", 2))
    page.goto(f"{serve()[0]}#view=gangs")
    row = page.locator("#view tr").filter(has_text=f"{space.name}/train")
    expect(row).to_contain_text("waits: 1 of 2 fit; none started", **SOON)
    row.get_by_role("link").click()
    expect(page.locator("#detail")).to_contain_text("Missing: room for 1 more pod.")


def test_the_page_leads_with_what_could_be_won_back(rig, page, serve):
    rig.start_nodes("2xT4", idle_after_s=1)
    rig.submit(share(7680, name="notebook"))
    page.goto(serve()[0])
    page.get_by_role("link", name="0.5 idle · 0 oversized · 1.5 stranded").click(**SOON)
    expect(page.locator("#view tr").filter(has_text=f"{rig.space.name}/notebook")).to_contain_text("T4")
    expect(page.locator("#view h2").first).to_contain_text("Allocation and use")


def test_the_queues_view_shows_who_borrows_and_who_is_next(rig, teams, page, serve):
    rig.start_nodes("4xT4")
    teams.define(a={"guarantee": 1, "limit": 3}, b={"guarantee": 2})
    teams.run(teams.a, *(share(15360, name=f"p{number}") for number in range(3)))
    teams.submit(teams.a, share(7680, name="next"))
    page.goto(f"{serve()[0]}#view=queues")
    expect(page.get_by_role("img", name="1 within its guarantee, 0 of that unused, 2 borrowed, of 4")).to_be_visible(
        **SOON
    )
    row = page.locator("#view tr").filter(has_text=f"{teams.a.name}/next")
    expect(row).to_contain_text("at its limit", **SOON)
    row.get_by_role("link").click()
    expect(page.locator("#detail")).to_contain_text("waits in queue a, at place 1")
