"""Embeddings as a step of a scikit-learn pipeline."""

from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from pointurrl.checkpoints.loading import as_embedder
from pointurrl.errors import InputError
from pointurrl.io import read_points
from pointurrl.io.columns import Columns
from pointurrl.models.backbone import EncoderUser
from pointurrl.transforms import UpAxis


class Embedder(TransformerMixin, BaseEstimator):
    """Turns files or clouds into vectors with a frozen model. `fit` only loads the model, and learns nothing.

    Args:
        model: Anything that `pointurrl.load` takes, or a model.
        up, aligned, size, batch_size: As in a model's `embed`.
        columns: Those of x, y and z in files that are tables.
        device: By default a GPU, if there is one.
    """

    def __init__(
        self,
        model: EncoderUser | str | Path = "default",
        *,
        up: UpAxis | None = None,
        aligned: bool | None = None,
        size: bool = False,
        columns: Columns | None = None,
        batch_size: int = 32,
        device: str | None = None,
    ) -> None:
        self.model, self.up, self.aligned, self.size = model, up, aligned, size
        self.columns, self.batch_size, self.device = columns, batch_size, device

    def fit(self, X: Any = None, y: Any = None) -> Self:
        self.model_ = as_embedder(self.model, self.device)
        self.width_ = self.transform([]).shape[1]  # It also refuses options that do not fit the model.
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Embed a sequence of paths or of clouds (N, 3), a table's column of paths, or a batch (B, N, 3), as (B, F)."""
        check_is_fitted(self, "model_")
        if getattr(X, "ndim", None) == 2:
            if X.shape[1] != 1:
                raise InputError(f"An Embedder takes one column of paths, or a list of clouds, not an array {X.shape}.")
            X = np.asarray(X)[:, 0]
        items = (read_points(item, columns=self.columns) if isinstance(item, str | Path) else item for item in X)
        return self.model_.embed(items, up=self.up, aligned=self.aligned, size=self.size, batch_size=self.batch_size)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        return np.array([f"embedder{at}" for at in range(self.width_)], dtype=object)
