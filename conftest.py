import os

os.environ["ZO_CHECK_CONTRACTS"] = "1"  # before the package is imported
