"""One log of the faults, the violations and each step of each pod, for whoever must explain a failure."""

from datetime import datetime

from tests.chaos.checker.pods import ASSIGNMENT, NOMINATION, RESIZE, RESIZE_STATUS, annotations_of, name_of, node_of


class Timeline:
    def __init__(self, file):
        self._file = file
        self._states = {}

    def note(self, text):
        self._file.write(f"{datetime.now().astimezone():%H:%M:%S.%f} {text}\n")

    def note_pod(self, pod):
        status, annotations = pod["status"], annotations_of(pod)
        facts = [
            status["phase"],
            node_of(pod) or [each["resources"]["limits"] for each in pod["spec"]["containers"]],
            pod["spec"].get("priorityClassName"),
            "terminating" * ("deletionTimestamp" in pod["metadata"]),
            *(annotations.get(key) for key in (ASSIGNMENT, NOMINATION, RESIZE, RESIZE_STATUS)),
            *(each.get("message") for each in (status, *status.get("conditions", ()))),
        ]
        state = " ".join(str(fact) for fact in facts if fact)
        if self._states.get(name_of(pod)) != state:
            self._states[name_of(pod)] = state
            self.note(f"{pod['metadata']['namespace']}/{name_of(pod)} {state}")

    def note_gone(self, pod):
        self._states.pop(name_of(pod), None)
        self.note(f"{pod['metadata']['namespace']}/{name_of(pod)} is gone")
