"""The commands. They import lazily, since start-up is most of a query's time."""
