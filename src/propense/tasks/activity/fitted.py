"""What training leaves behind, and so what a model file holds."""

from dataclasses import dataclass

import numpy as np

from propense.arrays import Floats
from propense.events.layout import Layout
from propense.features.question import Question
from propense.features.snapshots import Vocabulary
from propense.metrics.grades import Grades
from propense.models.sample import Inputs
from propense.models.scaling import Scaler
from propense.partitions import Executor
from propense.splits import Split
from propense.tasks.activity.rule import RecencyRule
from propense.training.predictor import Predictor
from propense.training.settings import Learner


@dataclass(frozen=True)
class Training:
    """What was read, and how the model did on the test rows before its refit."""

    events: int
    users: int
    first_day: int
    last_day: int
    typical_gap: float | None
    """The median, over users who came more than once, of their mean days between visits."""
    split: Split
    snapshots: int
    """Labelled snapshots in the log."""
    snapshots_used: int
    test: Grades


@dataclass(frozen=True)
class Fitted:
    """An activity model. It holds no events and no user IDs."""

    layout: Layout
    question: Question
    vocabulary: Vocabulary
    features: tuple[str, ...]
    known_actions: tuple[str, ...] | None
    """None where there were too many to keep."""
    days_needed: int
    """The shortest log whose features are like those of training."""
    learner: Learner
    scaler: Scaler | None
    """For learners that read sparse rows."""
    predictor: Predictor
    rule: RecencyRule
    training: Training

    def __post_init__(self) -> None:
        self.log_odds(np.zeros((len(self.features), 0), np.float32), Executor(1))  # Raises if the parts do not fit.

    def log_odds(self, x: Floats, executor: Executor) -> Floats:
        """For the features ``(n_features, n_rows)``."""
        return self.predictor.log_odds(self.scaler.with_sparse(Inputs(x)) if self.scaler else Inputs(x), executor)
