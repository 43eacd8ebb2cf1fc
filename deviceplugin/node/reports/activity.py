"""Writing on each pod since when it is idle, how much it works, and the most memory that it has held."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from deviceplugin.node.timings import Timings
from deviceplugin.node.usage.samples import Sample
from deviceplugin.node.view import NodeView
from kube._errands import Errands
from kube.api import Api
from protocol import keys
from protocol.codecs.activity import RENEWED_AFTER_S, Activity, encode_activity, read_activity
from protocol.objects import Pod

_LONGEST_BLINK_S = 60.0  # With no sample for longer, the pod may have worked unseen.
_LEAST_CHANGE_MILLI = 50
_LEAST_GROWTH = 1.05


@dataclass
class _Mean:
    """Of one family's cards, since the window began."""

    seen_s: float
    total_milli: int = 0
    samples: int = 0


@dataclass
class _Track:
    worked_s: float
    window_began_s: float
    means: dict[str, _Mean] = field(default_factory=dict)
    peak_mib: dict[str, int] = field(default_factory=dict)
    used_milli: int | None = None
    """In the last whole window."""
    has_whole_window: bool = False


class ActivityReporter:
    """It knows only what it has seen, so every pod is busy for a while after a restart."""

    def __init__(
        self,
        api: Api,
        view: NodeView,
        timings: Timings,
        *,
        idle_after_s: float,
        wall_clock: Callable[[], float] = time.time,
    ) -> None:
        self._api = api
        self._view = view
        self._timings = timings
        self._idle_after_s = idle_after_s
        self._wall_clock = wall_clock
        self._tracks: dict[str, _Track] = {}

    def add_samples(self, family: str, samples: Mapping[str, Sample]) -> None:
        if not self._idle_after_s:
            return  # Only `due` drops the tracks of pods that have gone.
        now_s = self._timings.clock()
        for uid, sample in samples.items():
            track = self._tracks.setdefault(uid, _Track(worked_s=now_s, window_began_s=now_s))
            mean = track.means.setdefault(family, _Mean(now_s))
            if now_s - mean.seen_s > _LONGEST_BLINK_S:
                track.worked_s = now_s
            if sample.last_worked_s is not None:
                track.worked_s = max(track.worked_s, now_s - sample.last_worked_s)
            mean.seen_s = now_s
            if sample.used_milli is not None:
                mean.total_milli += sample.used_milli
                mean.samples += 1
            for container, held_mib in sample.held_mib.items():
                track.peak_mib[container] = max(track.peak_mib.get(container, 0), held_mib)

    async def run(self) -> None:
        timings = self._timings
        async with Errands(timings.node_write_backoff(), clock=timings.clock) as errands:
            while self._idle_after_s:
                await asyncio.sleep(timings.device_report_round_s)
                errands.keep_only(self._view.live_pods)
                for pod, activity in self.due():
                    write = partial(self._api.annotate_pod, pod, {keys.ACTIVITY: encode_activity(activity)})
                    what = f"report the activity of pod {pod.full_name}"
                    errands.offer(pod.metadata.uid, write, lane=pod.metadata.namespace, what=what)

    def due(self) -> list[tuple[Pod, Activity]]:
        """A pod that wakes is written at once. Any other change waits for the end of a window."""
        live_pods = self._view.live_pods
        self._tracks = {uid: track for uid, track in self._tracks.items() if uid in live_pods}
        due = []
        for uid, track in self._tracks.items():
            pod, now_s = live_pods[uid], self._timings.clock()
            shown = read_activity(pod)
            if not pod.started or any(now_s - mean.seen_s > _LONGEST_BLINK_S for mean in track.means.values()):
                track.worked_s = now_s
            has_closed = self._close_window(track, now_s)
            activity = self._activity(track, shown, now_s)
            if _differs_in_idleness(activity, shown) or (has_closed and _differs_in_figures(activity, shown)):
                due.append((pod, activity))
        return due

    def _close_window(self, track: _Track, now_s: float) -> bool:
        if now_s - track.window_began_s < min(self._idle_after_s, RENEWED_AFTER_S):
            return False
        means = track.means.values()
        is_known = all(mean.samples for mean in means)
        track.used_milli = round(sum(mean.total_milli / mean.samples for mean in means)) if is_known else None
        track.window_began_s, track.has_whole_window = now_s, True
        for mean in means:
            mean.total_milli = mean.samples = 0
        return True

    def _activity(self, track: _Track, shown: Activity | None, now_s: float) -> Activity:
        wall_s, quiet_s = self._wall_clock(), now_s - track.worked_s
        idle_since = int(wall_s - quiet_s) if quiet_s >= self._idle_after_s else 0
        peaks = dict(shown.peak_mib or {}) if shown else {}
        peaks |= {name: mib for name, mib in track.peak_mib.items() if mib > peaks.get(name, 0)}
        used_milli = track.used_milli if track.has_whole_window or shown is None else shown.used_milli
        if idle_since and shown and abs(idle_since - shown.idle_since) < min(self._idle_after_s, _LONGEST_BLINK_S):
            idle_since = shown.idle_since  # The two clocks drift apart.
        return Activity(1, int(wall_s), idle_since, used_milli, peaks or None)


def _differs_in_idleness(activity: Activity, shown: Activity | None) -> bool:
    if shown is None or not (activity.idle_since and shown.idle_since):
        return bool(activity.idle_since or (shown and shown.idle_since))
    return activity.idle_since != shown.idle_since or activity.at - shown.at >= RENEWED_AFTER_S


def _differs_in_figures(activity: Activity, shown: Activity | None) -> bool:
    shown = shown or Activity(1, 0)
    if activity.used_milli is None or shown.used_milli is None:
        has_other_use = activity.used_milli != shown.used_milli
    else:
        has_other_use = abs(activity.used_milli - shown.used_milli) >= _LEAST_CHANGE_MILLI
    peaks_shown = shown.peak_mib or {}
    return has_other_use or any(
        mib > _LEAST_GROWTH * peaks_shown.get(name, 0) for name, mib in (activity.peak_mib or {}).items()
    )
