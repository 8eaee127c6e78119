"""Settings that make the tests repeatable and free of a screen."""

import matplotlib
from hypothesis import settings

matplotlib.use("Agg")

# No deadline: the first call of a compiled kernel takes seconds.
settings.register_profile("quick", derandomize=True, max_examples=20, deadline=None)
settings.load_profile("quick")
