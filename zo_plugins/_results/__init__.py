"""What the user gets back: the point, its status, and the report in words."""
