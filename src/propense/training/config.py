"""Which learner the user asked for, and with which parameters."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from propense.core.errors import InputError
from propense.learners import lightgbm_trees as boosting
from propense.training.calibration import CALIBRATIONS

SINGLE_MODELS = ("gbdt", "lr", "fm", "gbdt-lr", "mlr", "tree", "forest", "mlp")
ENSEMBLES = ("average", "stack")
MODELS = ("auto", *SINGLE_MODELS, *ENSEMBLES)
_USUAL_MEMBERS = ("gbdt", "lr", "forest", "mlp")
SOLVERS = ("auto", "lbfgs", "online")

# The least value of each parameter, whose type is the parameter's too.
_LEAST: Mapping[str, float] = {
    **{name: type(value)(0) for name, value in boosting.TUNABLE.items()},
    **dict.fromkeys(("max_trees", "n_regions", "n_factors", "n_starts", "hidden_1"), 1),
    **dict.fromkeys(("l1", "l2", "l21", "factor_l2", "weight_decay"), 0.0),
    **dict.fromkeys(("max_iter", "crosses", "structure", "pretrain", "cascade", "shared", "hidden_2"), 0),
    "online_rate": 1e-9,
    "hash_bits": 8,
    "max_ids": 1,
}
_MOST: Mapping[str, float] = {
    "n_regions": 256,
    "n_factors": 256,
    "hash_bits": 28,
    "crosses": 200,
    "hidden_1": 1024,
    "hidden_2": 1024,
}


@dataclass(frozen=True)
class LearnerConfig:
    """A parameter that is not set has a default, or is chosen on validation rows."""

    model: str = "auto"
    solver: str = "auto"
    calibration: str = "platt"
    parameters: Mapping[str, float] = field(default_factory=dict)
    seed: int = 0
    members: tuple[str, ...] = ()
    """Of ``average`` and ``stack``."""
    tune: bool = False

    def __post_init__(self) -> None:
        for option, known in ("model", MODELS), ("solver", SOLVERS), ("calibration", tuple(CALIBRATIONS)):
            if getattr(self, option) not in known:
                flag = "set solver" if option == "solver" else option
                raise InputError(f"--{flag} takes {', '.join(known)}; not {getattr(self, option)!r}.")
        if self.members and self.model not in ENSEMBLES:
            raise InputError("--members goes with --model average or --model stack.")
        if self.members and not (
            len(set(self.members)) == len(self.members) > 1 and {*self.members} <= {*SINGLE_MODELS}
        ):
            raise InputError(
                f"--members takes two or more of {', '.join(SINGLE_MODELS)}; not {','.join(self.members)!r}."
            )
        if not (isinstance(self.seed, int) and 0 <= self.seed < 2**31):
            raise InputError(f"--seed takes a whole number from 0 to {2**31 - 1}, not {self.seed!r}.")
        for name, value in self.parameters.items():
            if name not in _LEAST:
                raise InputError(f"--set {name} is not a parameter. They are: solver, {', '.join(_LEAST)}.")
            least, most, whole = _LEAST[name], _MOST.get(name, 2**31 - 1), isinstance(_LEAST[name], int)
            if not (isinstance(value, int if whole else int | float) and least <= value <= most):
                limit = f"up to {most}" if name in _MOST else "on"
                raise InputError(f"--set {name} takes a {'whole ' * whole}number from {+least} {limit}, not {value!r}.")

    def recipes(self, of_task: Mapping[str, tuple[str, ...]]) -> tuple[str, ...]:
        """What to fit. `of_task` has the models for which a task has recipes of another name."""
        models = (self.members or _USUAL_MEMBERS) if self.model in ENSEMBLES else (self.model,)
        return tuple(recipe for model in models for recipe in of_task.get(model, (model,)))

    @property
    def tree_parameters(self) -> dict[str, float]:
        """Those of LightGBM."""
        return {name: value for name, value in self.parameters.items() if name in boosting.TUNABLE}
