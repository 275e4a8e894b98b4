"""Every private name of torch that the package uses, and what happens where one is missing."""
