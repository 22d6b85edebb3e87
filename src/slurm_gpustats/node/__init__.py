"""What runs on a compute node: GPU resolution, the sampler and the spool."""
