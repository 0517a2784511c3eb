"""Whether one model's weights are another's, rounded. `verdict.py` is the way in."""
