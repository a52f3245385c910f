"""How each measure is named and formatted for users."""

from collections.abc import Mapping

from propense.metrics.intervals import ANY_SIZE

# Each measure's title and format, in the order in which they are shown.
METRIC_FORMATS: Mapping[str, tuple[str, str]] = {
    "log_loss": ("log loss", ".4f"),
    "normalised_entropy": ("normalised entropy", ".3f"),
    "brier": ("Brier score", ".4f"),
    "auc": ("ROC-AUC", ".3f"),
    "gauc": ("per-user AUC", ".3f"),
    "lift": ("lift in the top 10%", ".2f"),
    "pr_auc": ("PR-AUC", ".3f"),
    "pr_auc_negative": ("PR-AUC, negative class", ".3f"),
    "break_even": ("break-even point", ".3f"),
    "predicted_over_observed": ("predicted / observed", ".3f"),
    "calibration_error": ("calibration error", ".4f"),
    "accuracy": ("accuracy", ".3f"),
    "precision": ("precision", ".3f"),
    "recall": ("recall", ".3f"),
    "f_beta": ("F-beta", ".3f"),
    "mse": ("MSE", ANY_SIZE),
    "mae": ("MAE", ANY_SIZE),
    "mean_expected": ("mean expected", ANY_SIZE),
}
GAUC_NOTE = (
    "Per-user AUC compares the rows of one user. Over days it is often below 0.5: a visit raises the score just as it "
    "leaves the horizon."
)
