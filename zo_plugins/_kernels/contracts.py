"""The switch for the numerical steps' pre- and postconditions. They cost time, so only the tests turn them on."""

import os

CHECKED = os.environ.get("ZO_CHECK_CONTRACTS") == "1"
