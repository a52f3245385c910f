"""Raw columns of a labelled table into the inputs of learners."""
