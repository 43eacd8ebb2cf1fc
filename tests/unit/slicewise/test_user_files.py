"""What every file that people write has in common: its encoding, and its YAML or JSON."""

from typing import Any

import pytest
from hypothesis import given
from hypothesis import strategies as st

from protocol.errors import InputError
from slicewise.cluster.manifests import read_pods
from vendors.common.userfile import read_text, read_user_file


@pytest.fixture
def saved(tmp_path):
    def save(data):
        path = tmp_path / "file"
        path.write_bytes(data if isinstance(data, bytes) else data.encode())
        return path

    return save


def aliases_of_aliases(first, template):
    """Each of 30 lines stands for nine of the line before."""
    lines = [f"a0: &a0 {first}"]
    for number in range(1, 30):
        lines.append(f"a{number}: &a{number} " + template.format(", ".join([f"*a{number - 1}"] * 9)))
    return "\n".join(lines)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["", "a", "é", "n: ½€", "ñÑßÿþ™©", "# coding: cp1252\nfault: überhitzt"])
def test_short_or_odd_text_is_not_taken_for_another_encoding(saved, text, encoding):
    assert read_text(saved(text.encode(encoding))) == text


@given(
    text=st.text(st.characters(codec="utf-8", exclude_characters="\0\r\x1a\xa0\ufeff")),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_unicode_comes_back_as_it_was_saved(tmp_path_factory, text, encoding):
    path = tmp_path_factory.getbasetemp() / "unicode"
    path.write_bytes(text.encode(encoding))
    assert read_text(path) == text


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        pytest.param(b"\xfe\xff" + "a: é".encode("utf-16-be"), {"a": "é"}, id="big-endian UTF-16"),
        pytest.param("# 設定、メモ\na: b".encode("shift_jis"), {"a": "b"}, id="a comment that is not cp1252"),
        pytest.param("# “x”\n".encode() + "a: é".encode("cp1252"), {"a": "é"}, id="two encodings"),
        pytest.param("a:\r\n\tb:\xa01\r\x1a", {"a": {"b": "1"}}, id="tabs, hard spaces and DOS's end mark"),
        pytest.param("a:\u2028  b: 1\x85  c: 2", {"a": {"b": "1", "c": "2"}}, id="Unicode's line ends"),
        pytest.param("[yes, No, ON, off, 'yes', y, n]", [True, False, True, False, "yes", "y", "n"], id="booleans"),
        pytest.param("---\na: yes", {"a": True}, id="a document's start mark"),
        pytest.param("%YAML 1.2\n---\na: yes", {"a": True}, id="a later version"),
        pytest.param("%YAML 1.0\n---\na: yes\n...\n", {"a": True}, id="an earlier version"),
        pytest.param("[010, 1:30, 1e3, 2.00, 2001-02-30]", ["010", "1:30", "1e3", "2", "2001-02-30"], id="numbers"),
        pytest.param("a: !mine {b: !!int x, c: =}", {"a": {"b": "x", "c": "="}}, id="tags"),
        pytest.param("{a:[0], b:{c: d}, e:, f: g:h}", {"a": ["0"], "b": {"c": "d"}, "f": "g:h"}, id="tight colons"),
        pytest.param("a: |\n \n  b\n", {"a": "b"}, id="a line of spaces in a block"),
        pytest.param("a: {{ .Values.a }}", {"a": {}}, id="a template that was not filled in"),
        pytest.param('// mine\n{"A": "\\ud83d\\ude00",\n\t"b": null}', {"a": "😀"}, id="JSON with a comment"),
        pytest.param('{"a": [1,],}', {"a": ["1"]}, id="JSON with trailing commas"),
        pytest.param("a: &x [1]\nb: *x\nc: &x 2\nd: *x", {"a": ["1"], "b": ["1"], "c": "2", "d": "2"}, id="aliases"),
        pytest.param(
            "- &x {a: 1, b: 1, c: 1}\n- &y {<<: *x, B: 2, c: }\n- {<<: [*y, *x], d: 3}",
            [{"a": "1", "b": "1", "c": "1"}, {"a": "1", "b": "2"}, {"a": "1", "b": "2", "d": "3"}],
            id="merge keys give way to a mapping's own, and to earlier ones",
        ),
    ],
)
def test_a_file_is_read_as_its_author_meant(saved, data, expected):
    assert read_user_file(saved(data), Any) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        pytest.param("# nothing", "it is empty", id="empty"),
        pytest.param('{"a": 1, "a": 1}', "key 'a' is given twice", id="a key twice in JSON"),
        pytest.param("x: &x {}\ny: {<<: *x, a: 1, A: 2}", "key 'a' is given twice", id="a key twice beside a merge"),
        pytest.param("a: 1\n---\nb: 2", "single document .* line 2", id="two documents"),
        pytest.param("a: 1\nb: *x", "undefined alias 'x' .* line 2", id="an alias of nothing"),
        pytest.param("a: &x [*x]", "aliases .* more than 1 MiB; use fewer", id="an alias inside its own value"),
        pytest.param(aliases_of_aliases("x", "[{}]"), "aliases .* more than 1 MiB", id="many aliases"),
        pytest.param(aliases_of_aliases("{k: v}", "{{<<: [{}]}}"), "aliases .* more than 1 MiB", id="many merges"),
        pytest.param(f"- &x {'x' * 20_000}\n" + "- *x\n" * 60, "aliases .* more than 1 MiB", id="long aliases"),
        pytest.param("- " * 5000, "nested more than 16 levels deep", id="deep"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(saved, text, cause):
    with pytest.raises(InputError, match=f"file.*{cause}"):
        read_user_file(saved(text), Any)


@pytest.mark.parametrize("innermost", ["1", '{"a": null}', "x", "{a: }"])
def test_sixteen_levels_are_read_and_seventeen_are_not(saved, innermost):
    assert read_user_file(saved("[" * 16 + innermost + "]" * 16), Any)
    with pytest.raises(InputError, match="nested more than 16"):
        read_user_file(saved("[" * 17 + innermost + "]" * 17), Any)


def test_keys_inside_keys_stay_small(saved):
    [key] = read_user_file(saved("{" * 16 + "a'b" + ": 1}" * 16), Any)
    assert len(key) <= 200


MANIFESTS = """
kind: ConfigMap
data: {a: 1, a: 2}
---
---
metadata: {name: n}
spec:
\tpriority: 010
\tcontainers:
\t- &first {name: y, resources: {limits: {nvidia.com/gpu: 1}}}
\t- {<<: *first, name: z}
"""


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_manifests_are_read_with_their_types_merges_and_several_documents(saved, encoding):
    [(pod, _)] = read_pods(saved(MANIFESTS.encode(encoding)), "ml")
    assert (pod.full_name, pod.spec.priority) == ("ml/n", 8)
    limits = {container.name: container.resources.limits for container in pod.spec.containers}
    assert limits == {"y": {"nvidia.com/gpu": 1}, "z": {"nvidia.com/gpu": 1}}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        pytest.param(aliases_of_aliases("x", "[{}]") + "\nspec: {containers: *a29}", "aliases", id="many aliases"),
        pytest.param("&x {spec: {template: *x}}", "aliases", id="its own template"),
    ],
)
def test_a_manifest_that_cannot_be_read_is_refused(saved, text, cause):
    with pytest.raises(InputError, match=f"file: .*{cause}"):
        read_pods(saved(text), "ml")


def test_what_looks_like_a_date_stays_text_as_it_does_for_kubectl(saved):
    text = "metadata: {name: p, annotations: {due: 2026-02-30}}\nspec: {containers: [{name: main}]}"
    [(pod, _)] = read_pods(saved(text), "ml")
    assert pod.metadata.annotations == {"due": "2026-02-30"}
