"""A model that answers as each prompt tells it to, in three dialects."""
