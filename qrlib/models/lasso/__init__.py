"""Quantile regression with a lasso penalty, given or chosen by cross-validation."""

from qrlib.models.lasso.after import PostLassoFit
from qrlib.models.lasso.fit import LassoFit, fit_lasso

__all__ = ["LassoFit", "PostLassoFit", "fit_lasso"]
