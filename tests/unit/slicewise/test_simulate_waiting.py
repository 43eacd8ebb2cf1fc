"""`simulate --wait`, and `queue --check`."""

import csv
import json
import random
import re
from collections import Counter
from xml.etree import ElementTree

import pytest

from slicewise.cli.entry import main
from tests.unit.slicewise.test_simulate import simulate  # noqa: F401

NODES = "sn,cpu_milli,memory_mib,gpu,model\nn1,64000,262144,2,A100\nn2,64000,262144,2,A100\n"
HEAD = "name,queue,cpu_milli,memory_mib,num_gpu,gpu_milli,gang_size,creation_time,deletion_time,deadline\n"


def row(name, arrives, lives, *, queue="a", cards=1, milli=1000, gang="", deadline=""):
    leaves = "" if lives is None else arrives + lives
    return f"{name},{queue},1,1,{cards},{milli},{gang},{arrives},{leaves},{deadline}\n"


@pytest.fixture
def replay(simulate, tmp_path):  # noqa: F811
    def run(*rows, queues=None, flags=()):
        if queues is not None:
            (tmp_path / "queues.yaml").write_text(queues)
            flags = (*flags, f"--queues={tmp_path}/queues.yaml")
        report = simulate("--wait", f"--placements={tmp_path}/out.csv", *flags, nodes=NODES, pods=HEAD + "".join(rows))
        with (tmp_path / "out.csv").open() as file:
            run.places = list(csv.DictReader(file))
        return {place["pod"]: float(place["start_time"]) for place in run.places}, report

    return run


def test_jobs_wait_and_live_from_their_start_and_a_gang_starts_whole(replay):
    starts, report = replay(
        row("first", 0, 3600, cards=2),
        row("g", 10, 1800, cards=2, gang=2),
        row("small", 20, 100),
        row("late", 700, 100),
        row("huge", 30, 5, cards=3),
    )
    assert starts == {"first": 0, "small": 20, "g-0": 3600, "g-1": 3600, "late": 5400}
    assert re.search(r"All jobs +5 +1 +0.58 ", report)
    assert re.search(r"Gangs +1 +0 +1.00 ", report)
    assert "eviction" not in report


def test_known_deadlines_let_short_jobs_use_reserved_room(replay):
    rows = row("first", 0, 3600, cards=2), row("g", 10, 1800, cards=2, gang=2), row("late", 700, 100)
    assert replay(*rows, flags=["--deadlines"])[0]["late"] == 700
    given = row("first", 0, 3600, cards=2, deadline=4000), rows[1], row("late", 700, 100, deadline=3301)
    assert replay(*given)[0]["late"] == 5400


def test_a_guarantee_evicts_and_the_lost_hours_are_told(replay, tmp_path):
    rows = row("g", 0, 7200, cards=2, gang=2), row("owner", 3600, 1800, queue="<b>")
    starts, report = replay(*rows, queues="queues: {b: {guarantee: 1}}")
    assert starts["owner"] == 7200  # It is in no queue of that file.
    rows = rows[0], row("owner", 3600, 1800, queue="B")
    starts, report = replay(*rows, queues="queues: {b: {guarantee: 1}}", flags=[f"--plot={tmp_path}/plot.svg"])
    assert starts == {"owner": 3600, "g-0": 5400, "g-1": 5400}
    assert "1 eviction lost 4.0 GPU-hours" in report
    assert re.search(r"Within their guarantee +1 +0 +0.00", report)
    words = [each.text for each in ElementTree.parse(tmp_path / "plot.svg").findall("{*}text")]
    assert {"b", "default", "1 GPU", "Up to 4 GPUs", "0.50"} <= set(words)
    assert replay(*rows, queues="queues: {b: {weight: 9}}")[0]["owner"] == 7200


def test_a_borrower_that_never_ends_is_evicted_once_it_is_old_enough(replay):
    rows = row("g", 0, None, cards=2, gang=2), row("owner", 1, None, queue="b")
    starts, _ = replay(*rows, queues="queues: {b: {guarantee: 1}}")
    assert (list(starts), 600 <= starts["owner"] <= 660) == (["owner"], True)


@pytest.mark.parametrize("seed", range(3))
def test_no_card_and_no_limit_is_over_committed(replay, seed):
    rng = random.Random(seed)
    jobs = {
        f"j{number}": (rng.randrange(20000), rng.randrange(1, 3000), rng.choice("ab"), *shape)
        for number, shape in enumerate(rng.choices([(1, 300, ""), (1, 1000, ""), (2, 1000, ""), (1, 500, 3)], k=150))
    }
    rows = [
        row(name, at, lives, queue=queue, cards=cards, milli=milli, gang=gang)
        for name, (at, lives, queue, cards, milli, gang) in jobs.items()
    ]
    replay(*rows, queues="queues: {a: {guarantee: 1, limit: 2.5}, b: {guarantee: 2}}")
    changes = []
    for place in replay.places:
        at, lives, queue, _, milli, _ = jobs[place["pod"].partition("-")[0]]
        start = float(place["start_time"])
        assert start >= at
        for key in (each for card in place["gpus"].split("|") for each in (queue, f"{place['node']}/{card}")):
            changes += [(start, milli, key), (start + lives, -milli, key)]
    used = Counter()
    for _, change, key in sorted(changes):
        used[key] += change
        assert used[key] <= {"a": 2500, "b": 4000}.get(key, 1000)
    assert len(replay.places) == sum(gang or 1 for *_, gang in jobs.values())


@pytest.mark.parametrize(
    ("flags", "rows", "error"),
    [
        (["--queues=x"], row("p", 0, 1), "add --wait"),
        (["--wait", "--seed=1"], row("p", 0, 1), "leave out --seed"),
        (["--wait"], row("p", 9, -1), "row 2, column deletion_time: '8' is before creation_time"),
        (["--wait"], row("p", 0, 1, gang=5000), "row 2, column gang_size: '5000' is more than the limit of 4096"),
    ],
)
def test_mistakes_are_named(simulate, flags, rows, error):  # noqa: F811
    assert error in simulate(*flags, pods=HEAD + rows)


def test_a_file_of_queues_is_tried_with_no_cluster(tmp_path, capsys):
    path = tmp_path / "queues.yaml"
    path.write_text("queues:\n  a: {guarantee: 0.5}\n", encoding="utf-16", newline="\r\n")
    assert main(["queue", "--check", str(path)]) == 0
    assert re.search(r"is valid: 2 queues.*\na +default 0.5 .*Warning: line 2", capsys.readouterr().out, re.DOTALL)
    assert (main(["queue", "--check", str(path), "--json"]), json.loads(capsys.readouterr().out)["valid"]) == (0, True)
    path.write_text("queues:\n  a: {guarantee: lots}\n")
    assert main(["queue", "--check", str(path)]) == 1
    assert "queues.yaml line 2: guarantee: 'lots' is not a number" in capsys.readouterr().err
