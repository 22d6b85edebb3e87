"""What the sampler needs of a GPU, the registry of vendors, and a folder for each vendor."""
