"""The usual methods, as plug-ins that start from fomo-shift's very own source model."""

from da_core import Workflow

skada = Workflow("skada", "da_bench.rivals.shallow:Shallow", "skada's methods on embeddings.")
deep = Workflow("deep", "da_bench.rivals.neural:Deep", "AdaBN, TENT, SHOT, DANN and Deep CORAL on images.")
