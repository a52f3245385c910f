"""What training leaves behind, and so what a model file holds."""

from dataclasses import dataclass

from propense.events.layout import Layout
from propense.features.question import Question
from propense.features.snapshots import Vocabulary
from propense.metrics.grades import Grades
from propense.splits import Split
from propense.tasks.activity.rule import RecencyRule
from propense.training.learner import Learner, Predictor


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
    predictor: Predictor
    rule: RecencyRule
    training: Training

    def __post_init__(self) -> None:
        if len(self.features) != len(self.predictor.linear.coef):
            raise ValueError("the features and the weights differ in number")
