"""`sgpu explain`, and the reference pages that are made from it."""
