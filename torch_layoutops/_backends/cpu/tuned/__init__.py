"""The strategies that make tuned plans."""
