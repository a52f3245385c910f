"""From samples to a calibrated predictor: blending, calibration and the refit."""
