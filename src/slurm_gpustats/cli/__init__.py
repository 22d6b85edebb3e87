"""The commands. They import lazily, since start-up is most of a query's time."""

COMMANDS = (
    "report",
    "watch",
    "stack",
    "compare",
    "advise",
    "explain",
    "snooze",
    "web",
    "run",
    "mark",
    "progress",
    "import",
    "demo",
    "admin",
)
