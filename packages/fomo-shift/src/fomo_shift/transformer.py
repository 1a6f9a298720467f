"""The scikit-learn transformer."""

from collections.abc import Mapping
from typing import Any, Self

from da_core import InputError, Options
from da_core.data import Array
from da_core.data.arrays import as_array
from da_core.data.embeddings import checked
from da_core.data.samples import in_column_order, require_width
from da_core.settings import resolve
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fomo_shift.adaptation import fit_adapter
from fomo_shift.maps import apply
from fomo_shift.recipes import RECIPES


class FomoShift(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Moves embeddings from a new site to where a frozen head expects them, without labels.

    Parameters
    ----------
    recipe : "default", "paper", or another name in `fomo_shift.recipes.RECIPES`.
    settings : values that replace those of the recipe's adapter, such as `{"steps": 200}`.
    seed : the seed of every random choice.
    device : where the recipes that use MMD train.

    Attributes
    ----------
    verdict_ : "adapted", or "unchanged" when `transform` is the identity.
    reason_ : why, in a sentence or two.
    evidence_ : the figures behind the verdict.
    map_ : the correction: a few arrays, with no row of either domain.
    """

    def __init__(
        self, recipe: str = "default", settings: Mapping[str, Any] | None = None, seed: int = 0, device: str = "auto"
    ) -> None:
        self.recipe = recipe
        self.settings = settings
        self.seed = seed
        self.device = device

    def fit(self, X: ArrayLike, y: None = None, *, reference: ArrayLike, head: Any = None) -> Self:
        """Learn from the target `X` and the `reference` that the head knows, both rows × columns. `y` is never read.

        `head` is only asked for probabilities. Without one, the default recipe can offer no more than a translation.
        """
        if head is not None and not hasattr(head, "predict_proba"):
            raise InputError(f"The head, a {type(head).__name__}, has no predict_proba. Give it one, or leave it out.")
        self.columns_ = list(getattr(reference, "columns", ()))
        reference = checked(as_array(reference), "reference")
        self.n_features_in_ = reference.shape[1]
        changes = {"adapter": self.settings or {}}
        options = Options(recipe=self.recipe, settings=changes, seed=self.seed, device=self.device)
        probabilities, settings = None if head is None else head.predict_proba, resolve(RECIPES, options).adapter
        fitted = fit_adapter(self._rows(X, "target"), reference, probabilities, settings, options)
        self.map_, self.evidence_ = fitted.correction, fitted.evidence
        self.verdict_, self.reason_ = fitted.verdict.verdict, fitted.verdict.reason
        return self

    def transform(self, X: ArrayLike, out: Array | None = None) -> Array:
        """The corrected rows, written to `out` if it is given. Each row's result depends on that row alone.

        A memory-mapped `X` gives a result that is mapped too, onto a file in the cache that goes when the array does.
        """
        check_is_fitted(self, "map_")
        return apply(self.map_, self._rows(X, "X"), out)

    def _rows(self, X: ArrayLike, name: str) -> Array:
        rows = require_width(checked(as_array(X), name), self.n_features_in_, name)
        return in_column_order(rows, list(getattr(X, "columns", ())), self.columns_, name)
