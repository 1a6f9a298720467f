"""Source-free adaptation of a detectron2 Faster R-CNN, with the instance relation graph."""

from da_core import InputError, Options

from irg_sfod.commands import workflow

train, adapt, predict, evaluate = workflow.train, workflow.adapt, workflow.predict, workflow.evaluate
pick, verify = workflow.pick, workflow.verify
score, export, load, save = workflow.score, workflow.export, workflow.load, workflow.save

__all__ = [
    "InputError",
    "Options",
    "adapt",
    "evaluate",
    "export",
    "load",
    "pick",
    "predict",
    "save",
    "score",
    "train",
    "verify",
]
