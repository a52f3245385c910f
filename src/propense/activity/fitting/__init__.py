"""From a log to a trained model: splits, samples, checks, the fit and the report's tables."""
