"""The match task, as the commands know it."""

from typing import TYPE_CHECKING

from propense.match.options import (
    InteractionSimulationOptions,
    MatchEvaluateOptions,
    MatchScoreOptions,
    MatchTrainOptions,
    SimilarOptions,
)
from propense.task.protocol import LOG_HELP, Argument, Command, Simulator, Task, imported

if TYPE_CHECKING:
    from propense.task.model import Model


class MatchTask(Task):
    """Finds from a user-item log which items should be candidates for each user."""

    name = "match"
    train = Command(
        help="Learn which items to offer each user, from a log of who touched what.",
        data=Argument("EVENTS", LOG_HELP),
        options=MatchTrainOptions,
        run=imported("propense.match.api:train_match"),
    )
    score_options = MatchScoreOptions
    evaluate_options = MatchEvaluateOptions
    similar_options = SimilarOptions
    explain_refusal = "explain takes an activity or a click model. 'score --source' shows each source's items."
    simulator = Simulator(
        name="interactions",
        help="A shop's log of who bought what: favourite categories, and items that come and go.",
        options=InteractionSimulationOptions,
        run=lambda **options: [imported("propense.match.simulation:simulate_interactions")(**options)],
        recognises=imported("propense.match.simulation:is_simulated"),
    )

    def model_class(self) -> type["Model"]:
        """Return the class of its trained models."""
        from propense.match.model import MatchModel

        return MatchModel


TASK = MatchTask()
