"""Mixed logistic regression."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.learners.dataset import Dataset, ModelInputs
from propense.learners.mlr.fit import MLRSettings, Structure, fit_mlr
from propense.learners.mlr.model import MLRModel
from propense.metrics.losses import sigmoid
from propense.models.base import Shared, SparseClassifier
from propense.models.matrices import merge_equal_rows
from propense.models.selection import Holdout, choose_ridge, fit_ridge, hold_out, search

_SHARED_L1, _SHARED_L2, _SHARED_L21S = 0.02, 0.3, (0.5, 3.0)
"""The penalties on how regions differ from a shared LR, as in the click task. The stronger L2,1 keeps rare IDs out."""


@dataclass(frozen=True)
class _Plan:
    """How the batch solver fits the model."""

    settings: MLRSettings
    structure: Structure
    shares_lr: bool = False
    """Whether a cascade reads every feature, and its output is added to every expert."""


class MLRClassifier(SparseClassifier):
    """MLR, or LS-PLM (Gai et al. 2017): ``p = sum over k of softmax(U x)[k] * sigmoid(W x)[k]``.

    The batch solver minimises the summed log loss ``+ l1 * |T|_1 + l21 * sum over features of |T_i|_2``, where
    ``T_i`` is one feature's gate and expert weights. One region is scikit-learn's L1 logistic regression at
    ``C = 1 / (l1 + l21)``.

    Those penalties suit dense features, but underfit rare IDs, whose effect each region must pay for anew. So where
    no penalty, `gate_features` or `cascade_features` is given, the batch solver also tries experts that share a ridge
    logistic regression, and are penalised only for how they differ from it. A held-out fifth of the rows chooses
    between the two, the penalties and when to stop, and the model is then fitted on all rows. With under 100 rows of
    a class, nothing is held out.

    Args:
        n_regions: How many gates and experts.
        l1: Makes single weights zero. By default 0 for the online solver, and 1 for the batch solver, or less
            where rows far outnumber weights: ``2 * sqrt(weights / rows)``.
        l21: Makes whole features zero. The same defaults.
        l2: A ridge on gates and experts, for the batch solver. By default 0.
        solver: ``lbfgs`` or ``online``. `partial_fit` is always online.
        gate_features: The structure prior: gates read only these columns, and experts only the others.
        pretrain: Train under the structure prior, then free every weight. Online, the first pass is the prior's.
        bias_features: Columns such as the position, which enter only as a factor ``sigmoid(b . x)``.
        cascade_features: Columns such as past click rates, read only by a first LR whose output is a feature.
        n_starts: Starts to warm up, of which the best is kept.
        max_iter: The batch solver's most iterations.
        tol: It stops when five iterations lower the objective by less than this share.
        learning_rate: The online solver's. By default it grows with the regions.
        passes: The online solver's, in `fit`.
        random_state: Fixes the start.
        n_jobs: Threads; by default all cores. The model does not depend on it.

    Attributes:
        classes_: The two classes. The model gives the probability of the second.
        n_iter_: The batch solver's iterations, or the online solver's passes.
        objective_curve_: The batch solver's objective at the start and after each iteration.
        region_shares_: Each region's share of the training rows, after the batch solver.
        n_collapsed_regions_: How many of those hold next to no rows, or repeat another's expert.

    Example:
        >>> X = np.random.default_rng(0).uniform(-1, 1, (4000, 2))
        >>> y = np.abs(X).sum(axis=1) < 1
        >>> MLRClassifier(n_regions=4, random_state=0).fit(X, y).predict([[0.2, -0.3], [0.7, 0.7]])
        array([ True, False])
    """

    _at_least: ClassVar = {
        "n_regions": 1,
        "l1": 0.0,
        "l21": 0.0,
        "l2": 0.0,
        "n_starts": 1,
        "max_iter": 0,
        "tol": 0.0,
        "learning_rate": 1e-12,
        "passes": 1,
    }

    def __init__(
        self,
        n_regions: int = 12,
        *,
        l1: float | None = None,
        l21: float | None = None,
        l2: float | None = None,
        solver: str = "lbfgs",
        gate_features: Any = None,
        pretrain: bool = False,
        bias_features: Any = None,
        cascade_features: Any = None,
        n_starts: int = 3,
        max_iter: int = 500,
        tol: float = 1e-8,
        learning_rate: float | None = None,
        passes: int = 3,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_regions = n_regions
        self.l1 = l1
        self.l21 = l21
        self.l2 = l2
        self.solver = solver
        self.gate_features = gate_features
        self.pretrain = pretrain
        self.bias_features = bias_features
        self.cascade_features = cascade_features
        self.n_starts = n_starts
        self.max_iter = max_iter
        self.tol = tol
        self.learning_rate = learning_rate
        self.passes = passes
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def gate_coef_(self) -> Floats:
        """The gates' weights ``U``, ``(n_regions, n_features)``."""
        return self._model.weights[:, : self._n_regions].T

    @property
    def expert_coef_(self) -> Floats:
        """The experts' weights ``W``, ``(n_regions, n_features)``."""
        return self._model.weights[:, self._n_regions : 2 * self._n_regions].T

    @property
    def gate_intercept_(self) -> Floats:
        """The gates' intercepts, ``(n_regions,)``."""
        return self._model.intercepts[0, : self._n_regions]

    @property
    def expert_intercept_(self) -> Floats:
        """The experts' intercepts, ``(n_regions,)``."""
        return self._model.intercepts[0, self._n_regions : 2 * self._n_regions]

    def regions(self, X: Any, *, shared: Shared = ()) -> Floats:
        """Return each row's share in each region, ``(n_samples, n_regions)``. The arguments are as for `fit`."""
        design = self._checked(X, shared)
        return self._model.region_shares(design, self._executor)

    def relevance(self, X: Any, *, shared: Shared = ()) -> Floats:
        """Return the probability without the bias factor, which ranks items as if all stood in one position."""
        design, model = self._checked(X, shared), self._model
        unbiased = replace(model, head=model.head._replace(bias=False), table=model.weights, lazy=False)
        return sigmoid(unbiased.decision_function(ModelInputs(sparse=design), self._executor))

    @property
    def _model(self) -> MLRModel:
        return self.model_  # type: ignore[no-any-return]

    @property
    def _n_regions(self) -> int:
        return self._model.head.regions

    def _settings(self, default_penalty: float) -> MLRSettings:
        l1, l21 = (default_penalty if value is None else value for value in (self.l1, self.l21))
        return MLRSettings(
            n_regions=int(self.n_regions),
            l1=l1,
            l21=l21,
            l2=self.l2 or 0.0,
            max_iter=self.max_iter,
            tol=self.tol,
            n_starts=self.n_starts,
            pretrain=self.pretrain,
            learning_rate=self.learning_rate,
        )

    def _structure(self, n_features: int) -> Structure:
        def mask(name: str) -> Any:
            if (columns := getattr(self, name)) is None:
                return None
            chosen = np.zeros(n_features, bool)
            try:
                chosen[columns if isinstance(columns, slice) else np.asarray(columns)] = True
            except IndexError:
                raise ValueError(f"{name} must pick columns out of {n_features}, by number, mask or slice.") from None
            return chosen

        cascade = mask("cascade_features")
        return Structure(gates=mask("gate_features"), bias=mask("bias_features"), cascade=cascade, cascade_only=cascade)

    def _roles(self, n_features: int) -> Ints:
        structure = self._structure(n_features)
        return (replace(structure, gates=None) if self.pretrain and self.n_iter_ else structure).roles(self._n_regions)

    def _fit_batch(self, dataset: Dataset, dtype: type[np.floating]) -> MLRModel:
        structure, executor = self._structure(dataset.design.n_features), self._executor
        n_weights = 2 * self.n_regions * dataset.design.n_features
        plan = _Plan(self._settings(min(2 * np.sqrt(n_weights / dataset.weights.sum()), 1.0)), structure)
        choices = self.l1, self.l21, self.l2, self.gate_features, self.cascade_features
        if all(choice is None for choice in choices) and (holdout := hold_out(dataset, self._seed, executor)):
            plan = self._choose(holdout, plan, dtype)
        dataset, linear = merge_equal_rows(dataset, executor), None
        if plan.shares_lr:
            linear = fit_ridge(dataset, plan.settings.cascade_l2, executor, dtype, structure.bias).weights
        model, result = fit_mlr(
            dataset, plan.settings, plan.structure, self._seed, executor, linear=linear, dtype=dtype
        )
        if plan.shares_lr:
            model = _with_cascade_in_experts(model)
        self.n_iter_, self.objective_curve_ = result.iterations, np.array(result.objectives)
        self.region_shares_ = np.average(model.region_shares(dataset.design, self._executor), 0, dataset.weights)
        self.n_collapsed_regions_ = model.collapsed_regions(self.region_shares_)
        return model

    def _choose(self, holdout: Holdout, plain: _Plan, dtype: type[np.floating]) -> _Plan:
        """Return the plain plan or one with a shared LR, whichever does better on the held-out rows."""
        executor = self._executor
        ridge = choose_ridge(holdout, executor, dtype, plain.structure.bias)
        with_cascade = replace(plain.structure, cascade=np.ones(holdout.train.design.n_features, bool))

        def attempt(plan: _Plan) -> tuple[float, _Plan]:
            linear = ridge.weights if plan.shares_lr else None
            model, result = fit_mlr(
                holdout.train,
                plan.settings,
                plan.structure,
                self._seed,
                executor,
                holdout.valid,
                linear=linear,
                dtype=dtype,
            )
            stopped = replace(plan, settings=replace(plan.settings, max_iter=result.iterations))
            return holdout.loss(model, executor), stopped

        def attempt_shared(l21: float) -> tuple[float, _Plan]:
            # Without a warm-up the start is the LR itself, which stopping can then fall back on.
            settings = replace(plain.settings, l1=_SHARED_L1, l21=l21, l2=_SHARED_L2, cascade_l2=ridge.l2, warm_up=0)
            return attempt(_Plan(settings, with_cascade, shares_lr=True))

        attempts = attempt(plain), search(_SHARED_L21S, _SHARED_L21S[-1], attempt_shared)
        return min(attempts, key=lambda tried: tried[0])[1]

    def _untrained(self, dataset: Dataset) -> MLRModel:
        n_features = dataset.design.n_features
        head = self._structure(n_features).head(int(self.n_regions))
        return MLRModel.untrained(head, n_features, self._settings(0.0).steps, self._seed)


def _with_cascade_in_experts(model: MLRModel) -> MLRModel:
    """Return the same model as plain MLR, where a cascade's output was only added to every expert."""
    n_regions = model.head.regions
    rows = np.vstack([model.intercepts, model.table])
    rows[:, n_regions : 2 * n_regions] += rows[:, [2 * n_regions]]
    rows = np.delete(rows, 2 * n_regions, axis=1)
    return MLRModel.of_weights(model.head._replace(cascade=False), rows[:, :-1], rows[:, -1], model.steps)
