"""What the tests share: oracles, Hypothesis strategies and ways to make and compare tensors."""
