import csv
import re
from xml.etree import ElementTree

import pytest

from protocol.errors import InputError
from protocol.policy import Policy
from protocol.requests import Host
from slicewise.cli.entry import main
from slicewise.cluster.view import Cluster
from slicewise.simulator import live
from slicewise.simulator.replay import replay
from slicewise.simulator.traces import TraceNode, read_nodes
from tests.builders import as_node, as_pod, card, node, share
from tests.unit.ledgers import SETTINGS, holding
from tests.unit.placement.test_mig_placement import mig_cards

NODES = "sn,cpu_milli,memory_mib,gpu,model\nbig,64000,262144,2,A100\nsmall,8000,32768,1,A10\n"
PODS = """name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time
picky,1000,1024,1,600,T4|A10,0,10
cpu,60000,1024,0,0,,1,
pair,4000,1024,2,1000,,2,5
late,1000,1024,1,500,,20,30
hungry,9000,1024,1,100,,21,30
"""


@pytest.fixture
def simulate(tmp_path, capsys):
    def run(*flags, nodes=NODES, pods=PODS, encoding="utf-8"):
        for name, text in (("nodes", nodes), ("pods", pods)):
            (tmp_path / f"{name}.csv").write_text(text, encoding=encoding)
        files = [f"--{name}={tmp_path / name}.csv" for name in ("nodes", "pods")]
        status, (out, error) = main(["simulate", *files, *flags]), capsys.readouterr()
        return error if status else out

    return run


def placements(simulate, tmp_path, *flags, **files):
    simulate("--policy=least-waste", f"--placements={tmp_path}/out.csv", *flags, **files)
    with (tmp_path / "out.csv").open() as file:
        return {row["pod"]: (row["node"], row["gpus"]) for row in csv.DictReader(file)}


def test_pods_come_in_file_order_and_models_match_whole(simulate, tmp_path):
    assert placements(simulate, tmp_path) == {"picky": ("small", "0"), "cpu": ("big", ""), "pair": ("big", "0|1")}


def test_with_departures_room_comes_back(simulate, tmp_path):
    assert list(placements(simulate, tmp_path, "--departures")) == ["picky", "cpu", "pair", "late"]


def test_policies_are_compared_and_plotted(simulate, tmp_path):
    table = simulate(f"--plot={tmp_path}/plot.svg")
    assert re.findall(r"(\S+) +86.67% +86.67% +81.25% +3 of 5", table) == ["binpack", "least-waste"]
    assert len(ElementTree.parse(tmp_path / "plot.svg").findall("{*}polyline")) == 2


@pytest.mark.parametrize("flags", [[], ["--departures"], ["--cpu-pods=default"]])
def test_a_seed_fixes_the_run_and_demand_adds_copies(simulate, tmp_path, flags):
    first, second = (placements(simulate, tmp_path, "--seed=3", "--demand=900%", *flags) for _ in range(2))
    assert first == second
    assert int(re.search(r"and (\d+) pods", simulate("--demand=9", *flags))[1]) > 20


@pytest.mark.parametrize(
    ("nodes", "encoding"),
    [
        (NODES.replace(",", ";").replace("\n", "\r\n").replace("64000", "64.000"), "utf-8-sig"),
        ("sep=\t\n" + NODES.replace(",", "\t").replace("cpu_milli", " CPU Milli") + "\t\t\n\n", "utf-16"),
        (NODES.replace("262144", '"262,144"').replace(",2,", ", 2.0,").replace("8000", "8E+3"), "cp1252"),
    ],
)
def test_files_are_read_as_spreadsheets_save_them(simulate, tmp_path, nodes, encoding):
    assert placements(simulate, tmp_path, nodes=nodes, encoding=encoding) == placements(simulate, tmp_path)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (
            {"nodes": NODES.replace("32768", "lots")},
            "nodes.csv, row 3, column memory_mib: 'lots' is not a whole number",
        ),
        ({"nodes": NODES.replace("small", "big")}, "row 3, column sn: 'big' is the name of an earlier node"),
        ({"nodes": NODES.replace("gpu,", "")}, "nodes.csv, row 1: column gpu is missing"),
        ({"nodes": NODES.replace(",1,A10\n", "\n")}, "row 3, column gpu: 3 cells under 5 headings"),
        (
            {"pods": PODS.replace("600", "1600")},
            "pods.csv, row 2, column gpu_milli: '1600' is more than the limit of 1000",
        ),
        ({"pods": PODS.replace(",600,", ",0.6,")}, "column gpu_milli: '0.6' is not a whole number"),
        ({"pods": PODS.partition("\n")[0]}, "has no rows"),
    ],
)
def test_a_bad_file_is_named_with_row_and_column(simulate, files, cause):
    assert cause in simulate(**files)


def test_a_live_cluster_s_pods_keep_their_sizes_on_cards_of_any_size():
    cluster = Cluster(SETTINGS)
    cluster.put_node(as_node(node(card(devmem=24000))))
    cluster.put_node(as_node(node(*mig_cards("A100-80GB"), name="sliced")))
    cluster.put_pod(as_pod(holding("GPU-a", 17999), phase="Running"))
    for mib in (6001, 20000, 50000):
        cluster.put_pod(as_pod(share(mib, name=str(mib))))
    present = live.nodes_of(cluster)

    def placed(*added):
        nodes = present + [live.sized(TraceNode("new", Host(), 1, *each), present) for each in added]
        return [pod for pod, _, _ in replay(nodes, live.pods_of(cluster, nodes, waiting=True), Policy()).placements]

    assert placed() == placed(("T4", 15000)) == ["default/6001"]
    assert placed(("a30",)) == ["default/6001", "default/20000"]
    assert len(placed(("H100", 80000))) == 3
    with pytest.raises(InputError, match="add the column gpu_memory_mib"):
        placed(("H100",))


def test_a_title_and_a_total_are_not_nodes(tmp_path):
    (tmp_path / "f").write_text("Our cluster, May;;\n\nSN;CPU milli;memory_mib;gpu;model\na;1;2;4;T4\nTotal;1;2;4;\n")
    assert read_nodes(tmp_path / "f") == [TraceNode("a", Host(1, 2), 4, "T4")]


def test_times_may_have_a_spreadsheet_s_fractions_and_no_time_means_from_the_start(simulate, tmp_path):
    nodes = "sn,cpu_milli,memory_mib,gpu,model\nn,8000,32768,1,A10\n"
    heading = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,creation_time,deletion_time\n"
    rows = "early,1,1,1,1000,69.5,\nlate,1,1,1,1000,70,\nfirst,1,1,1,1000,,70.00000000000001\n"
    assert placements(simulate, tmp_path, "--departures", nodes=nodes, pods=heading + rows).keys() == {"first", "late"}
