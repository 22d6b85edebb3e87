"""The node's folder of records that have not reached the database, and the files in it."""
