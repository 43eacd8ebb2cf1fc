"""Label selectors and node selector terms, as the API server matches them."""

from collections.abc import Mapping

from msgspec import field

from protocol.objects import Record


class Requirement(Record):
    key: str = ""
    operator: str = ""
    values: list[str] | None = None

    def holds(self, labels: Mapping[str, str]) -> bool:
        value, values = labels.get(self.key), self.values or []
        if self.operator in ("Gt", "Lt"):
            try:
                return (int(value or "") - int(values[0])) * (1 if self.operator == "Gt" else -1) > 0
            except (ValueError, IndexError):
                return False
        outcomes = {"In": value in values, "NotIn": value not in values, "Exists": value is not None}
        return outcomes.get(self.operator, value is None)


class LabelSelector(Record):
    match_labels: dict[str, str] = field(default_factory=dict)
    match_expressions: list[Requirement] = field(default_factory=list)

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(e.holds(labels) for e in self.match_expressions)


class NodeTerm(Record):
    match_expressions: list[Requirement] = field(default_factory=list)
    match_fields: list[Requirement] = field(default_factory=list)

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        """An empty term matches nothing."""
        outcomes = [each.holds(labels) for each in self.match_expressions]
        outcomes += [each.holds({"metadata.name": name}) for each in self.match_fields]
        return bool(outcomes) and all(outcomes)
