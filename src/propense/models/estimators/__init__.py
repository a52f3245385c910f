"""The learners as scikit-learn estimators. They validate, and leave the calculation to the modules above."""
