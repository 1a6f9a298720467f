"""The work of `adapt`, once its inputs are read: candidates, the verdict, and what the chosen model remembers."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from da_core.data import Labelled, Unlabelled
from da_core.data.samples import digests
from da_core.errors import InputError
from da_core.evaluation.drift import LEAST_SAMPLES, MOST_SAMPLES, Domain
from da_core.labelling.sheets import Sheet
from da_core.method import Method
from da_core.models.predictor import History, Predictor
from da_core.report import Report, about
from da_core.storage.model_folder import vacant_for_model
from da_core.storage.predictors import saving
from da_core.verdict import decide


def adapted(
    method: Method[Any], start: Predictor, source: Any, target: Unlabelled[Any], sheet: Sheet | None, /, **given: Any
) -> Report:
    """`given` is what the user named, for the report."""
    if not isinstance(start, method.predictor):
        raise InputError("--model has learned from labels already. Give the folder `source` in it, and all the labels.")
    sheet = sheet and method.task.sheet_for(start, sheet)
    candidates = list(method.candidates(start, source, target))
    model, verdict = decide(start, candidates, method.falls_back)
    learned = start.history.learned
    if sheet:
        model, verdict = decide(start, [*candidates, *method.learn(model, source, target, sheet)], method.falls_back)
        # Labels that only chose between two models have been used all the same.
        learned |= frozenset(digests(target.take(sheet.rows)))
    known = start.history.domains if source is None else domain_of(method, model, source) if model.serves_source else ()
    domains = known + domain_of(method, model, target)
    if model is start:
        model = copy.copy(start)  # the caller's own stays as it is
        model.remember(replace(start.history, domains=domains, learned=learned))
    else:
        model.remember(History(domains, learned, start))
    told = about(method.name, method.options.recipe, **given) | method.repeated
    return Report.of(verdict, method.findings, told, model)


def trained(method: Method[Any], source: Any) -> Predictor:
    model: Predictor = method.train(source)
    model.remember(History(domain_of(method, model, source)))
    return model


def domain_of(method: Method[Any], model: Predictor, data: Any) -> tuple[Domain, ...]:
    """The data as `model` embeds it, for `predict` to compare its input with; nothing, if there is too little."""
    data = data.inputs if isinstance(data, Labelled) else data
    if len(data) > MOST_SAMPLES:
        data = data.take(np.sort(np.random.default_rng(0).choice(len(data), MOST_SAMPLES, replace=False)))
    return (Domain.of(model.embed(data, method.options.device), data.groups),) if len(data) >= LEAST_SAMPLES else ()


def write(method: Method[Any], model: Predictor, out: Path, report: Report | None = None) -> None:
    out, settings = vacant_for_model(out, method.options.overwrite), method.recipe.model_dump(mode="json")
    with saving(method.name, model, out, report, settings=settings) as folder:
        method.findings.write_tables(folder)
