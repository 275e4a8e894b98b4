"""Pure planners: from a checked geometry to the numbers that a kernel executes."""
