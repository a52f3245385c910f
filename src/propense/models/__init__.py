"""Four scikit-learn estimators, which wrap the LR, FM, MLR and GBDT+LR of `propense.learners`.

They are imported on first use, since scikit-learn takes a second to load.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from propense.models.fm import FMClassifier
    from propense.models.gbdt_lr import GBDTLRClassifier
    from propense.models.lr import LRClassifier
    from propense.models.mlr import MLRClassifier

__all__ = ["FMClassifier", "GBDTLRClassifier", "LRClassifier", "MLRClassifier"]

_HOMES = {"FMClassifier": "fm", "GBDTLRClassifier": "gbdt_lr", "LRClassifier": "lr", "MLRClassifier": "mlr"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'propense.models' has no attribute {name!r}")
    return getattr(import_module(f"propense.models.{_HOMES[name]}"), name)
