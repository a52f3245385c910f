"""Made-up data with known structure, for the demo and for tests."""
