"""The rows of the managers' reports and of `sgpu compare`, worked out from query results."""
