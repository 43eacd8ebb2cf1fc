"""Refusals over many nodes, short enough for a pod's event."""

from collections.abc import Collection
from typing import Protocol

from placement.fit.fitter import Fitter
from placement.search.survey import MAX_EXPLAINED_CLAIMS as MAX_EXPLAINED_CLAIMS
from placement.search.survey import Survey
from placement.steps import run_to_end


class Judge(Protocol):
    """What an explanation reads of the ledger."""

    def survey(self, fitter: Fitter, names: list[str]) -> Survey: ...


def refusal_messages(ledger: Judge, fitter: Fitter, names: Collection[str]) -> dict[str, str]:
    """A message for each node that does not fit. Nodes with one cause share one, with the numbers of the best of them.

    Of the nodes that need a fit each, only as many are explained as keep nodes times containers within
    MAX_EXPLAINED_CLAIMS.
    """
    survey = ledger.survey(fitter, list(names))
    run_to_end(survey.update(only_explains=True))
    return run_to_end(survey.findings.messages())
