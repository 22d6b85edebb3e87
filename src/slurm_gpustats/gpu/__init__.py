"""What the sampler needs of a GPU, the choice of a driver, and a folder for each vendor."""
