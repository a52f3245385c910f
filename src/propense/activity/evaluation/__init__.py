"""How good a model, a learner or a contact list is, beside the baselines."""
