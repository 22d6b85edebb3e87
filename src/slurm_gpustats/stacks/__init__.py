"""`sgpu stack`: `probe` looks on each node, `gather` starts it there, and `groups` and `view` show what it saw."""
