"""Everything that runs on a GPU node: the hooks, the sampler, the spool and the courier."""
