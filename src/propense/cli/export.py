"""``propense export``."""

import propense
from propense.cli.flags import ModelFile, ModelOut
from propense.cli.results import check_model_output
from propense.core.progress import inform


def export(model: ModelFile, out: ModelOut) -> None:
    """Save a model without its optimiser's state: smaller, for serving, and not to be resumed."""
    check_model_output(out, model)
    propense.load(model).without_state().save(out)
    inform(f"Saved the model to {out}.")
