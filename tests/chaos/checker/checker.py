"""Follows the nodes and the pods, and shows each change to the judges."""

import threading
import time

import urllib3

from lab.errors import LabError
from tests.chaos.checker.assignments import Assignments
from tests.chaos.checker.cards import Cards
from tests.chaos.checker.claims import Claims
from tests.chaos.checker.evictions import Evictions
from tests.chaos.checker.gangs import Gangs
from tests.chaos.checker.leftovers import left_on_node, left_on_pod
from tests.chaos.checker.pods import is_waiting, name_of, node_of
from tests.chaos.checker.queues import Queues
from tests.chaos.checker.room import Room
from tests.chaos.checker.waits import Waits
from tests.claims import GROUP

LOOK_S = 1
PODS = "/api/v1/pods"


class Checker:
    """Sees every change to every pod, in the order in which the API server made them."""

    def __init__(self, client, disturbances, timeline, *, card_mib):
        self.violations = set()
        self.cards = Cards()
        self.gone = set()
        """The names of the pods that have been deleted."""
        self.claims = Claims(client)
        self._room = Room(self.cards, self.claims)
        self.assignments = Assignments(self.cards, self._room, disturbances, self._report)
        self.queues = Queues(self._room, disturbances, self._report, card_mib=card_mib)
        self.gangs = Gangs(self._room, self.queues, disturbances, self._report)
        self.evictions = Evictions(self._room, self.gangs, self.queues, disturbances, self._report)
        self.waits = Waits(self.cards, self._room, self.evictions, self.gangs, self.queues, disturbances, self._report)
        self._client, self._disturbances, self._timeline = client, disturbances, timeline
        self._nodes, self._pods = {}, {}
        self._pods_seen_s = time.monotonic()
        self._mutex = threading.Lock()
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._guard, args=job)
            for job in (
                (self._follow, "/api/v1/nodes", self._nodes_listed, self._node_changed),
                (self._follow, PODS, self._pods_listed, self._pod_changed),
                (self._follow, f"{GROUP}/resourceclaims", self.claims.see_all, self.claims.see),
                (self._follow, "/api/v1/namespaces/kube-system/configmaps", self._states_listed, self._state_changed),
                (self._look_at_waits,),
            )
        ]

    def __enter__(self):
        self._nodes_listed(self._client.get("/api/v1/nodes")["items"])
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def pods(self):
        with self._mutex:
            return list(self._pods.values())

    def unsettled(self):
        with self._mutex:
            found = {each for node in self._nodes.values() for each in left_on_node(node, self._room)}
            for pod in self._pods.values():
                found.update(left_on_pod(pod, self.cards, self._room, self.queues, self._disturbances))
            found.update(
                f"claim {name} is allocated for no pod"
                for name in self.claims.allocated()
                if not self._room.held_by(name)
            )
            found.update(self.gangs.left_partial())
            found.update(f"gang {name} waits although it fits" for name in self.gangs.that_fit(self.cards.now))
        return found

    def _report(self, violation):
        if violation not in self.violations:
            self.violations = self.violations | {violation}  # Other threads may be reading the old set.
            self._timeline.note(f"VIOLATION: {violation}")

    def _nodes_listed(self, nodes):
        for node in nodes:
            self._node_changed("MODIFIED", node)

    def _node_changed(self, _, node):
        self._nodes[name_of(node)] = node
        self.cards.see(node)

    def _states_listed(self, config_maps):
        for config_map in config_maps:
            self.queues.see_state(config_map)

    def _state_changed(self, _, config_map):
        self.queues.see_state(config_map)

    def _pods_listed(self, pods):
        """The order of the changes that we have missed is unknown, so only their sum is judged."""
        unseen_s = time.monotonic() - self._pods_seen_s
        for name in self._pods.keys() - {name_of(pod) for pod in pods}:
            self._pod_changed("DELETED", self._pods[name])
        self.gangs.see_all(pods)
        for pod in sorted(pods, key=lambda each: -each["spec"]["priority"]):
            self.evictions.judge(pod)
        for pod, growth in [(pod, self._room.put(pod)) for pod in pods]:
            self._keep(pod, growth, unseen_s=unseen_s)

    def _pod_changed(self, change, pod):
        self._pods_seen_s = time.monotonic()
        if change == "DELETED":
            self._timeline.note_gone(pod)
            self.gone.add(name_of(pod))
            self._pods.pop(name_of(pod), None)
            self._room.drop(name_of(pod))
            self.gangs.drop(pod)
            self.queues.drop(name_of(pod))
            self.evictions.drop(name_of(pod))
        else:
            self.gangs.see(pod)
            self.evictions.judge(pod)
            self._keep(pod, self._room.put(pod), unseen_s=0)

    def _keep(self, pod, growth, *, unseen_s):
        self._timeline.note_pod(pod)
        self._pods[name_of(pod)] = pod
        if node_of(pod):
            self.assignments.judge(pod, growth, unseen_s=unseen_s)
            self.queues.judge(pod, growth, unseen_s=unseen_s)

    def _look_at_waits(self):
        while not self._stopping.wait(LOOK_S):
            with self._mutex:
                self.waits.look(filter(is_waiting, self._pods.values()))
                self.gangs.look()

    def _guard(self, job, *arguments):
        try:
            job(*arguments)
        except Exception as error:
            self._report(f"the checker broke: {error!r}")
            raise

    def _follow(self, kind, listed, changed):
        version = None
        while not self._stopping.is_set():
            try:
                version = self._watch(kind, version or self._list(kind, listed), changed)
            except (LabError, urllib3.exceptions.HTTPError):
                time.sleep(0.1)  # The API server is down.
                version = None

    def _list(self, kind, listed):
        listing = self._client.get(kind)
        items = (
            list(filter(None, map(self.claims.as_plain_pod, listing["items"]))) if kind == PODS else listing["items"]
        )
        with self._mutex:
            listed(items)
        return listing["metadata"]["resourceVersion"]

    def _watch(self, kind, version, changed):
        """Return where to go on from, or nothing if we must list again."""
        for event in self._client.stream(f"{kind}?watch=true&timeoutSeconds=2&resourceVersion={version}"):
            if event["type"] == "ERROR":
                return None
            item = self.claims.as_plain_pod(event["object"]) if kind == PODS else event["object"]
            with self._mutex:
                changed(event["type"] if item else "DELETED", item or event["object"])
            version = event["object"]["metadata"]["resourceVersion"]
        return version
