"""A log past a limit is refused, in words that name it."""

import gzip

import pytest

from support.logs import csv_log, imported

HEADER = "timestamp, index, utilization.gpu"
ROW = "2026/03/05 10:00:00.000, 0, 5\n"
TOO_LARGE = {
    "more than 500 columns": lambda: HEADER + ", x" * 500 + "\n",
    "more than 256 GPUs": lambda: csv_log(HEADER, *(f"{{at}}, {index}, 5" for index in range(257)), count=1),
    "more than 5 years": lambda: csv_log(HEADER, "{at}, 0, 5", period=366 * 86400, count=6),
    "over 10,000 rows": lambda: f"{HEADER}\n{ROW.replace('/05', '/04')}{ROW * 10_001}",
    "more than 32 different headers": lambda: "".join(f"{HEADER}, x{each}\n{ROW[:-1]}, 1\n" for each in range(33)),
    "after 2,000 tries": lambda: "".join(f"power.draw, x{each}\n" for each in range(2001)),
    "first 200,000 lines": lambda: "\n" * 200_001,
    "over 500 times its size": lambda: gzip.compress(b"\0" * 18_000_000),
}


@pytest.mark.parametrize("words", TOO_LARGE)
def test_each_limit_is_named(cli, words):
    assert words in imported(cli, TOO_LARGE[words](), status=2)
