"""A model-based search over the whole box, for plateaus and categories, where slopes say little."""
