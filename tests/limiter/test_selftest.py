"""`slicewise selftest` and the GPU kit, on the fake driver. Core shares get a wide tolerance: the clock is real."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from lab.tools import conda_prefix
from tests import fake_cuda, nvidia_packages
from tests.builders import ROOT
from tests.fake_cuda.boxes import plain_env
from tests.gpu import kit
from vendors.nvidia._selftest.checks import Verdict
from vendors.nvidia._selftest.suite import Plan, Suite
from vendors.nvidia.limits import folders

BRIEFLY = ("--seconds=1", "--tolerance=25")
FIRST_IN_LINE = [shutil.which("nice"), "--adjustment=-15"] if os.geteuid() == 0 else []  # Ahead of the other lanes.


@pytest.fixture
def driver_env(nvml_machine, fake_driver):
    nvml_machine.install("A100-40GB", "T4")
    return {**nvml_machine.env, "LD_LIBRARY_PATH": str(fake_driver), "FAKE_CONTEXT_MIB": "300"}


def selftest(env, *flags):
    command = [*FIRST_IN_LINE, sys.executable, "-m", "slicewise", "selftest", "--json", *BRIEFLY, *flags]
    done = subprocess.run(command, env=plain_env() | env, capture_output=True, text=True)
    report = json.loads(done.stdout)
    assert (done.returncode == 0, done.stderr) == (report["passed"], "")
    return report


def failures(report):
    return {check["name"]: check["detail"] for check in report["checks"] if check["verdict"] == "failed"}


def test_it_tries_the_card_that_it_is_told_and_only_reads_its_settings(driver_env, nvml_machine):
    report = selftest(driver_env, "--card=1")
    checks = {check["name"]: check for check in report["checks"]}
    assert ({check["verdict"] for check in checks.values()}, len(checks)) == ({"passed"}, 17)
    assert ("T4" in checks["discovery"]["detail"], checks["size"]["figures"]) == (True, {"context_mib": 300})
    assert set(nvml_machine.calls()) == {"init", "shutdown"}  # The fake notes a change of mode too.


@pytest.fixture
def failures_with(driver_env, nvml_machine, monkeypatch, tmp_path):
    """Of the checks, with a limiter whose source has one text in place of another."""

    def run(file, right, wrong):
        sources = shutil.copytree(ROOT / "limiter", tmp_path / "limiter")
        text = (sources / file).read_text()
        assert right in text
        (sources / file).write_text(text.replace(right, wrong))
        library = fake_cuda.compile_c(tmp_path / "broken.so", *fake_cuda.SHARED, "-w", *sources.glob("*/*.c"))
        monkeypatch.setattr(folders, "built_library", lambda: library)
        for name, value in driver_env.items():
            monkeypatch.setenv(name, value)
        source = nvml_machine.source(time.monotonic)
        outcomes = dict(Suite(source, Plan(cores_s=1)).run())
        source.close()
        return {name for name, outcome in outcomes.items() if outcome.verdict is Verdict.FAILED} - {"launch cost"}

    return run


def test_a_limiter_that_does_nothing_fails_every_check_of_a_limit(failures_with):
    failed = failures_with("base/share.c", "if (!has_libdl()) return SHARE_NONE;", "return SHARE_NONE;")
    assert (len(failed), {"size", "memory: graph", "memory: processes", "cores"} - failed) == (14, set())


def test_a_limiter_that_misses_contexts_is_found_out_by_the_driver_s_figures(failures_with):
    failed = failures_with("memory/census.c", "return ours ?: smallest;", "return 0;")
    assert failed - {"cores"} == {"memory: the card's view"}


def test_a_machine_that_cannot_be_tested_fails_with_the_cause(shipped, driver_env, nvml_machine, fake_nvml_root):
    assert "give a UUID, or one of 0, 1" in failures(selftest(driver_env, "--card=7"))["discovery"]

    only_nvml = driver_env | {"LD_LIBRARY_PATH": str(fake_nvml_root / "usr/lib64")}
    assert "libcuda.so.1: cannot open" in failures(selftest(only_nvml))["cuda"]

    no_gpu = driver_env | {"LD_LIBRARY_PATH": f"{nvidia_packages.libcuda_folder(595)}:{fake_nvml_root}/usr/lib64"}
    assert "cuInit gave error 100 (no CUDA-capable device" in failures(selftest(no_gpu))["cuda"]

    shipped.box(40000).start().alloc(39000)
    assert "MiB free; free 3500" in failures(selftest(driver_env, "--card=0"))["discovery"]

    nvml_machine.unload_driver()
    assert "install the driver" in failures(selftest(driver_env))["discovery"]


def test_a_driver_that_hangs_ends_the_test_in_time(driver_env, nvml_machine, monkeypatch, tmp_path):
    (tmp_path / "hung.c").write_text("#include <unistd.h>\nint cuDriverGetVersion(void) { return pause(); }")
    fake_cuda.compile_c(tmp_path / "libcuda.so.1", *fake_cuda.SHARED, tmp_path / "hung.c")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    source = nvml_machine.source(time.monotonic)
    outcomes = dict(Suite(source, Plan(longest_s=1)).run())
    source.close()
    assert (list(outcomes), "ran out" in outcomes["cuda"].detail) == (["discovery", "cuda"], True)


def test_the_kit_runs_with_only_python_3_12_and_a_driver_and_fails_without_one(driver_env, tmp_path):
    folder = kit.build(tmp_path / "built").rename(tmp_path / "carried away")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python3").symlink_to(conda_prefix(["python=3.12"]) / "bin/python3")
    (tmp_path / "bin/dirname").symlink_to(shutil.which("dirname"))
    bare = {"PATH": str(tmp_path / "bin"), "GPU_SECONDS": "1", "GPU_TOLERANCE": "25"}
    offline = [shutil.which("unshare"), "--map-root-user", "--net"]
    if subprocess.run([*offline, "true"], capture_output=True).returncode:
        offline = []  # This user may make no namespace.

    def run(env, *arguments):
        command = [*FIRST_IN_LINE, *offline, folder / "run", *arguments]
        done = subprocess.run(command, env=env, cwd="/", capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    status, output = run(bare | driver_env, "selftest", *BRIEFLY)
    assert (status, "python 3.12" in output, "17 passed, 0 failed" in output) == (0, True, True), output
    status, output = run(bare | driver_env, "tests")
    assert (status, "23 passed" in output) == (0, True), output
    status, output = run(bare)
    assert (status, output.count("install the driver")) == (1, 2), output
    assert sum(path.stat().st_size for path in Path(folder).rglob("*")) <= 40 * 2**20
