"""The top of the default method: it chooses where to search, and knows nothing of the searches' insides."""
