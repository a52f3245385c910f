"""The learners, by name."""

from propense.learners.fm.learner import FMLearner
from propense.learners.forest import DecisionTreeLearner, ForestLearner
from propense.learners.gbdt import GBDTLearner, LinearAndTreesLearner, LinearLearner
from propense.learners.gbdt_lr import GBDTLRLearner
from propense.learners.lr import LRLearner
from propense.learners.mlp import MLPLearner
from propense.learners.mlr.learner import MLRLearner
from propense.learners.protocol import Learner

LEARNERS: dict[str, Learner] = {
    "gbdt": GBDTLearner(),
    "lr": LRLearner(),
    "fm": FMLearner(),
    "gbdt-lr": GBDTLRLearner(),
    "mlr": MLRLearner(),
    "tree": DecisionTreeLearner(),
    "forest": ForestLearner(),
    "mlp": MLPLearner(),
}
"""What ``--model``, ``--members`` and ``--models`` take."""

VARIANTS: dict[str, Learner] = {
    "linear and trees": LinearAndTreesLearner(),
    "linear": LinearLearner(),
    "trees": LEARNERS["gbdt"],
}
"""Learners of dense features that a task may fit for ``auto``, ``gbdt`` or ``lr``. Reports show these names."""


def get_learner(name: str) -> Learner:
    """Return the learner or the variant of that name."""
    return VARIANTS[name] if name in VARIANTS else LEARNERS[name]
