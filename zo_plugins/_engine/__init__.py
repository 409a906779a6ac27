"""How points are handed out and recorded. Front ends reach it through `_session` alone."""
