"""A rolling upgrade from the first release, while pods come and go and some writes fail."""

from collections import Counter
from functools import partial

from tests.builders import ROOT
from tests.chaos.checker.disturbances import CLUSTER
from tests.chaos.checker.pods import name_of, node_of
from tests.chaos.faults import LEASE_RECOVERY_S


def roll(soak, *, pods_per_step):
    """The site runs the first release. Return how many pods ran, by the ages of their scheduler and their plugin."""
    site, met = soak.site, Counter()
    plugins = list(site.plugins)
    churn = partial(_churn_and_count, soak, pods_per_step, met)

    # The first release has stalls that today's has not. Only what it gives out is judged, not how soon.
    old_scheduler = soak.disturbances.begin([CLUSTER])
    churn()
    site.release.apply_chart_of(ROOT)
    _renew(soak, *plugins[:2])
    churn()
    _renew(soak, "scheduler", "our-kube-scheduler")
    old_scheduler.end(recovery_s=LEASE_RECOVERY_S)
    churn()
    for name in plugins[2:]:
        _renew(soak, name)
        _churn_and_count(soak, pods_per_step // 3, met)
    return met


def _renew(soak, *names):
    soak.timeline.note(f"UPGRADE: {', '.join(names)}")
    for name in names:
        soak.site.release.sources.pop(name, None)
        soak.site.stop_gently(name)
    soak.site.start_missing()


def _churn_and_count(soak, pods, met):
    """Only pods that come in this step count, so it is certain who has placed and served them."""
    site, earlier = soak.site, {name_of(pod) for pod in soak.checker.pods()}
    soak.churn(pods)
    age = {name: "old" if name in site.release.sources else "new" for name in site.tokens}
    plugin_of = {node: name for name, nodes in site.plugins.items() for node in nodes}
    for pod in soak.checker.pods():
        if name_of(pod) not in earlier and pod["status"]["phase"] == "Running":
            met[f"{age['scheduler']} scheduler, {age[plugin_of[node_of(pod)]]} plugin"] += 1
