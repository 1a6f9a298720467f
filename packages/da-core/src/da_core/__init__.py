"""What the adaptation methods share. Importing the package loads no heavy library; its modules do."""

from da_core.errors import InputError
from da_core.evaluation.scores import Scores
from da_core.method import DEFAULTS, AnyPath, Method, Options
from da_core.report import Report

__all__ = ["DEFAULTS", "AnyPath", "InputError", "Method", "Options", "Report", "Scores"]
