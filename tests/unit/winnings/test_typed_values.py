import csv
import io
from datetime import datetime

import pytest

from protocol.errors import InputError
from protocol.moments import in_utc
from protocol.queues.reading import read_queues
from slicewise.cli.tables.bills import bill_as_csv
from slicewise.config.prices import read_prices
from slicewise.config.times import duration_s, span_s

NOW_S = datetime.fromisoformat("2026-03-15T12:00:00Z").timestamp()


@pytest.mark.parametrize(
    ("texts", "start", "end"),
    [
        (["30d", "30 days", "30D", "30 days ago", "last 30 days", "720h"], "2026-02-13T12", "2026-02-13T12"),
        (["1mo", "1 month"], "2026-02-15T12", "2026-02-15T12"),
        (["1h30m", "90m", "1.5h", "1 hour, 30 minutes"], "2026-03-15T10:30", "2026-03-15T10:30"),
        (
            ["2026-03-01", "2026/3/1", "20260301", "1 March 2026", "Mar 1, 2026", "march 1"],
            "2026-03-01T00",
            "2026-03-02T00",
        ),
        (["13/02/2026", "02/13/2026", "13.2.2026"], "2026-02-13T00", "2026-02-14T00"),
        (["2026-02", "feb", "February 2026", "last", "Last month"], "2026-02-01T00", "2026-03-01T00"),
        (["december"], "2025-12-01T00", "2026-01-01T00"),
        (["yesterday"], "2026-03-14T00", "2026-03-15T00"),
        (["2026-03-01T10:00:00Z", "2026-03-01 12:00+02:00", "2026-03-01 10:00"], "2026-03-01T10", "2026-03-01T10"),
    ],
)
def test_times_are_taken_as_people_type_them(texts, start, end):
    for text in texts:
        assert [in_utc(each)[: len(start)] for each in span_s(text, now_s=NOW_S)] == [start, end], text


@pytest.mark.parametrize(
    "text", ["01/02/2026", "3.4.26", "1m", "3M", "30", "2026", "soon", "", "2026-02-30", "9" * 99, "99y"]
)
def test_a_time_that_is_ambiguous_or_none_is_refused_with_a_cure(text):
    with pytest.raises(InputError, match=r"; (write|give) "):
        span_s(text, now_s=NOW_S)


def test_durations():
    assert [duration_s(text) for text in ("2h", "2 Hours", "1d", "1w", "0s")] == [7200, 7200, 86400, 604800, 0]
    with pytest.raises(InputError, match="write it like"):
        duration_s("2")


def test_the_longest_pattern_of_whole_words_gives_the_price():
    prices = read_prices("1; a100 = $2.50/h, A100*80GB=3,A10=.5")
    models = "NVIDIA A100-SXM4-40GB", "NVIDIA A100-SXM4-80GB", "NVIDIA A10", "Tesla T4"
    assert [prices.of(model) for model in models] == [2.5, 3, 0.5, 1]


@pytest.mark.parametrize("text", ["2,50", "T4=2,50", "T4=-1", "T4", "T4=1,T4=2", "nan"])
def test_a_doubtful_price_is_refused(text):
    with pytest.raises(InputError):
        read_prices(text)


def test_names_stay_text_in_a_spreadsheet():
    names = ["=1+1", "@x", "-a", "007", "1e5", "2026-03", "mar-1", "true"]
    bill = {"rows": [{"namespace": name, "gpuHours": 1e-7} for name in [*names, "ml"]], "idle": {"gpuHours": 2.0}}
    rows = list(csv.reader(io.StringIO(bill_as_csv(bill, ["namespace"]))))
    assert rows[1:] == [*([f"'{name}", "0.0000001"] for name in names), ["ml", "0.0000001"], ["(nobody)", "2"]]


def test_a_queue_has_the_idle_rule_of_its_parent_unless_it_has_its_own():
    queues = read_queues("queues: {a: {idle: evictWhenNeeded}, a/x: {}, a/y: {idle: Report}}").queues
    assert [queues[name].idle for name in ("a/x", "a/y", "default")] == ["evict-when-needed", "report", "report"]
    with pytest.raises(InputError, match=r"line 1: .*did you mean evict"):
        read_queues("queues: {a: {idle: evikt}}")
