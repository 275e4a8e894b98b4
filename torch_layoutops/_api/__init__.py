"""The public functions. Each settles the forms of its arguments, then calls an op."""
