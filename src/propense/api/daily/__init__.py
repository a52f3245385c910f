"""``propense.daily``: one call a morning keeps scores, grades and the model up to date."""
