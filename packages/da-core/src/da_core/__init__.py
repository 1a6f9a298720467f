"""What the adaptation methods share. Start at `workflow`, which holds the verbs, and `method`, which they call."""

from da_core.errors import InputError
from da_core.evaluation.classification import Predictions
from da_core.evaluation.scores import Scores
from da_core.method import Method
from da_core.models.predictor import Predictor
from da_core.options import DEFAULTS, AnyPath, Arguments, Options, argument
from da_core.report import Report, Section
from da_core.verdict import Candidate, Check, Verdict, Verification
from da_core.workflow import SourceFreeWorkflow, Workflow

__all__ = [
    "DEFAULTS",
    "AnyPath",
    "Arguments",
    "Candidate",
    "Check",
    "InputError",
    "Method",
    "Options",
    "Predictions",
    "Predictor",
    "Report",
    "Scores",
    "Section",
    "SourceFreeWorkflow",
    "Verdict",
    "Verification",
    "Workflow",
    "argument",
]
