"""Which run a node's record belongs to, and which of its figures are credited to the job."""
