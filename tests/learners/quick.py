"""Parameters that make any learner quick to train."""

from propense.task.arguments import to_learner_config

QUICK = {"max_trees": 15, "max_iter": 20, "n_regions": 3, "n_factors": 4, "crosses": 2}


def quick(task, options):
    """Return those of them that the model of `options` has."""
    config = to_learner_config(options.get("model", "auto"), "platt", None, 0, options.get("members"))
    names = {spec.name for spec in task.parameters(config)}
    return {name: value for name, value in QUICK.items() if name in names}
