"""The dashboard in Chromium: its first paint, and the size of an update."""

import re
import shutil
import sys
import time
from statistics import median

from playwright.sync_api import Page, sync_playwright

from benchmarks import fleet
from benchmarks.bench import Bench

_LOOPBACK_ONLY = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
_PAINTED = """async () => {
    while (!document.querySelector(".card")) await new Promise(requestAnimationFrame);
    await new Promise(requestAnimationFrame);
    await new Promise(setTimeout);
    return performance.now();
}"""
_GONE_STALE_S = 3.0  # So that each visit makes the server describe the cluster anew.


def show_dashboard(bench: Bench) -> None:
    plane = bench.plane
    command = [sys.executable, "-m", "slicewise", "dashboard", f"--kubeconfig={plane.kubeconfig}", "--port=0"]
    plane.processes.start("dashboard", command)
    plane.processes.wait_for("the dashboard", lambda: "http://" in plane.processes.log("dashboard"))
    [url] = re.findall(r"http://\S+", plane.processes.log("dashboard"))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_LOOPBACK_ONLY).new_page()
        paint_s = median(_first_paint_s(page, url) for _ in range(bench.runs))
        whole_bytes = len(page.request.get(f"{url}changes").body())
        update_bytes = _update_bytes(bench, page)
    plane.processes.stop("dashboard")
    sizes = f"{whole_bytes / 2**20:.1f} MiB; after one node's cordon, {update_bytes / 2**10:.1f} KiB"
    print(f"\nThe dashboard: first paint after {paint_s:.2f} s, from {sizes}")


def _first_paint_s(page: Page, url: str) -> float:
    page.goto("about:blank")
    time.sleep(_GONE_STALE_S)
    page.goto(url)
    return float(page.evaluate(_PAINTED)) / 1000


def _update_bytes(bench: Bench, page: Page) -> int:
    name = fleet.node_name(0)
    with page.expect_response(lambda response: name.encode() in response.body()) as update:
        bench.plane.kubectl("cordon", name)
    bench.plane.kubectl("uncordon", name)
    return len(update.value.body())
