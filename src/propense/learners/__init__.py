"""One module or package for each learner: its parameters, its fitting, its fitted model and its attributions."""
