import itertools
import sys

import pytest

from lab.processes import run
from placement.claims.cel import LONGEST_S, Selectors
from protocol.dra.objects import AttributeValue
from tests.claims import NVIDIA

ATTRIBUTES = {
    "gpu.nvidia.com/productName": AttributeValue(string="NVIDIA A100-SXM4-40GB"),
    "gpu.nvidia.com/index": AttributeValue(number=0),
    "gpu.nvidia.com/driverVersion": AttributeValue(version="550.54.15"),
}
CAPACITY = {"gpu.nvidia.com/memory": "40960Mi"}
MEMORY = "device.capacity['gpu.nvidia.com'].memory"
HUNDRED = str(list(range(100)))


@pytest.mark.parametrize(
    ("selector", "verdict"),
    [
        ("device.driver == 'gpu.slicewise.io'", True),
        (f"{NVIDIA}.productName.lowerAscii().matches('^.*a100.*$')", True),
        (f"{NVIDIA}.index in [1, 2]", False),
        (f"cel.bind(card, {NVIDIA}, card.index == 0)", True),
        (f"{NVIDIA}.?profile.orValue('') == '1g.5gb'", False),
        ("'model' in device.attributes['nic.example.com']", False),
        (f"{MEMORY} == quantity('40Gi')", True),
        (f"{MEMORY}.compareTo(quantity('40G')) > 0", True),
        (f"{MEMORY}.isGreaterThan(quantity('40Gi'))", False),
        (f"{MEMORY}.sub(quantity('39Gi')).asInteger() == 1073741824", True),
        ("isQuantity('4 Gi and more')", False),
        (f"{NVIDIA}.driverVersion.isGreaterThan(semver('550.9.0'))", True),
        (f"{NVIDIA}.driverVersion.major() == 550", True),
        ("semver('1.0.0-rc.2').isLessThan(semver('1.0.0-rc.10'))", True),
        ("semver('1.0.0-rc.2').isLessThan(semver('1.0.0'))", True),
        ("semver('v1.2', true) == semver('1.2.0+build')", True),
        pytest.param(f"{NVIDIA}.profile == '1g.5gb'", None, id="an attribute that it lacks"),
        pytest.param(f"{MEMORY}.compareTo(semver('1.0.0')) > 0", None, id="unlike kinds"),
        pytest.param("url('https://a/b').getHost() == 'a'", None, id="a library that we lack"),
        pytest.param(f"{NVIDIA}.index", None, id="no truth value"),
        pytest.param(f"{HUNDRED}.all(a, {HUNDRED}.all(b, {HUNDRED}.all(c, a >= 0)))", None, id="too many turns"),
    ],
)
def test_a_selector_is_true_false_or_beyond_us(selector, verdict):
    assert Selectors(cpu_clock=lambda: 0.0).holds(selector, ATTRIBUTES, CAPACITY, False) is verdict


@pytest.mark.parametrize(("slow_runs", "verdicts"), [(1, [True, True]), (2, [None, None])])
def test_a_selector_that_is_slow_twice_in_a_row_is_never_run_again(slow_runs, verdicts):
    readings = itertools.chain([0, 2 * LONGEST_S] * slow_runs, itertools.repeat(0))
    selectors = Selectors(cpu_clock=lambda: next(readings))
    assert [selectors.holds("true", ATTRIBUTES, CAPACITY, False) for _ in verdicts] == verdicts


def test_no_service_loads_the_library_before_it_has_a_selector():
    modules = "slicewise.cli.commands.scheduler, slicewise.cli.commands.device_plugin, scheduler.features.dra.feature"
    loaded = run([sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)"]).split()
    assert "placement.claims.catalog" in loaded
    assert "cel_expr_python" not in loaded
