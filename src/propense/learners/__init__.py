"""One module or package for each learner: its parameters, its fitting, its fitted model and its attributions.

To add a learner, write a module that implements `protocol.Learner` and `protocol.FittedModel`, and give it a line in
`registry.LEARNERS`. Its fitted model needs a line in `propense.store.names`. The module `mlp` is a short example.
"""
