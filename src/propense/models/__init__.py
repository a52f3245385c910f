"""Estimators for scikit-learn: the click task for raw columns, and its LR, FM, MLR and GBDT+LR for matrices.

They are imported on first use, since scikit-learn takes a second to load.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from propense.models.clicks import ClickClassifier
    from propense.models.fm import FMClassifier
    from propense.models.gbdt_lr import GBDTLRClassifier
    from propense.models.lr import LRClassifier
    from propense.models.mlr import MLRClassifier

__all__ = ["ClickClassifier", "FMClassifier", "GBDTLRClassifier", "LRClassifier", "MLRClassifier"]

_HOMES = {
    "ClickClassifier": "clicks",
    "FMClassifier": "fm",
    "GBDTLRClassifier": "gbdt_lr",
    "LRClassifier": "lr",
    "MLRClassifier": "mlr",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'propense.models' has no attribute {name!r}")
    return getattr(import_module(f"propense.models.{_HOMES[name]}"), name)
