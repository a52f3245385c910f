"""The run for cron. The package is not called ``daily``, since that is the public function.

`run` is the entry point. `step` holds the order of a run, and the base class that each task extends.
`model_replacement` decides when a model is retrained and whether the new one takes over.
"""
