"""From datasets to a calibrated ensemble: choosing learners, tuning, blending, calibration and the refit."""
