"""The portal. It only reads: each page shows the result of a query that the CLI makes too."""
