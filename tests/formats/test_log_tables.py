"""The tables of plain nvidia-smi."""

import re

import pytest

from support.logs import BUSY, BUSY_AND_IDLE, IDLE, LAYOUTS, csv_log, figures, imported, smi_table, smi_tables

CLEAN = smi_tables()
UNDATED = smi_tables(has_date=False)
DATE = r"(?m)^(Thu Mar  5 (\S+) 2026) *$"
QUERY = ("timestamp, index, utilization.gpu [%]", "{at}, 0, 55 %")
SAME = {
    **{layout: smi_tables(layout=layout) for layout in LAYOUTS},
    "a job's output": CLEAN.replace(
        "Thu", "loss: 0.5 | lr 3 | 1 | 2\n[10:00:01] saved\n 5%|#  | 5/99 [00:01<01:00]Thu"
    ),
    "output inside a table": CLEAN.replace("0 |\n| N/A", "0 |\nepoch 3\n| N/A"),
    "clear and colours": CLEAN.replace("Thu", "\x1b[H\x1b[2J\x1b[3JThu").replace("90%", "\x1b[7m90\x1b[m%"),
    "copied from watch": re.sub(DATE, r"Every 5.0s: nvidia-smi        n1: \1\n\n\1", CLEAN),
    "indented, from PowerShell": re.sub(r"(?m)^", "    ", CLEAN).replace("\n", "\r\n").encode("utf-16"),
    "the loop's date": re.sub(DATE, r"Thu Mar  5 \2 UTC 2026", CLEAN),
    "the loop's date in a locale": re.sub(DATE, r"Thu 05 Mar 2026 \2 AM UTC", CLEAN),
    "the loop's date, framed": re.sub(DATE, r"=== 2026-03-05 \2 ===", CLEAN),
    "the loop's date, named": re.sub(DATE, r"Timestamp: 2026-03-05T\2+00:00", CLEAN),
    "through grep": "".join(line for line in CLEAN.splitlines(True) if re.search("Thu|Default", line)),
    "wrapped by a narrow screen": re.sub(r"(?m)(?<=^.{76})", "\n", CLEAN),
    "cut short": CLEAN + smi_table(60).partition("90%")[0] + "9",
}


def test_tables(cli):
    for name, log in SAME.items():
        job, warnings = imported(cli, log)
        assert (figures(job), job["elapsed_seconds"], warnings) == (BUSY_AND_IDLE, 60, ""), name
        assert job["start"] == "2026-03-05T10:00:00+00:00", name


def test_what_a_card_does_not_show_is_unknown(cli):
    mig = {"util": "N/A", "memory": "N/A", "power": "440W"}
    slices = (
        "| MIG devices:                                                                |\n"
        "|  0    1   0   0  |  16214MiB / 20096MiB | 42      0 |  3   0    2    0    0 |\n"
        "|                  |      4MiB / 32767MiB |           |                       |\n"
    )
    text = smi_tables(gpus=[mig, IDLE]).replace("| Processes", slices + "| Processes")
    job, warnings = imported(cli, text.replace("0MiB / 183359MiB", "Not Supported"))
    assert (figures(job), "MIG" in warnings) == ([(None, None, 440), (0, None, 50)], True)


def test_a_card_in_trouble_is_still_one_card(cli):
    failed = smi_table(0, [dict.fromkeys(BUSY, "ERR!"), IDLE]).replace("NVIDIA B200", "ERR!       ", 1)
    failed = failed.replace("| N/A   41C    P0", "|ERR!  ERR! ERR!", 1)
    job, _ = imported(cli, failed + CLEAN.removeprefix(smi_table(0)))
    assert (figures(job), job["gpus"][0]["model"]) == (BUSY_AND_IDLE, "NVIDIA B200")
    assert job["gpus"][0]["coverage"] == pytest.approx(11 / 12, abs=0.001)


def test_tables_without_dates(cli):
    assert "--interval" in imported(cli, UNDATED, status=2)
    job, _ = imported(cli, UNDATED, "--interval", 5)
    assert (figures(job), job["elapsed_seconds"]) == (BUSY_AND_IDLE, 60)
    job, warnings = imported(cli, CLEAN + smi_table(0, [IDLE, BUSY], has_date=False))
    assert (figures(job), "skipped 2 readings" in warnings) == (BUSY_AND_IDLE, True)


def test_two_nodes_need_labels(cli):
    nodes = [smi_tables(gpus=[gpu]).splitlines() for gpu in (BUSY, IDLE)]
    labelled = "".join(f"0: {first}\n1: {second}\n" for first, second in zip(*nodes, strict=True))
    assert figures(imported(cli, labelled)[0]) == BUSY_AND_IDLE
    mixed = "".join(smi_table(second, [gpu]) for second in range(12) for gpu in (BUSY, IDLE))
    assert "look like those of 2 GPUs" in imported(cli, mixed, status=2)


def test_the_longer_of_two_logs_in_a_file_is_read(cli):
    job, warnings = imported(cli, smi_tables(2) + csv_log(*QUERY))
    assert (figures(job), "skipped" in warnings) == ([(55, None, None)], True)
    job, warnings = imported(cli, csv_log(*QUERY, count=1) + CLEAN)
    assert (figures(job), "not the 1 row" in warnings) == (BUSY_AND_IDLE, True)


@pytest.mark.parametrize("height", [24, 7])
def test_a_recording_of_watch_has_only_what_changed(cli, height):
    lines = smi_table(0, [BUSY]).splitlines()[:height]
    recording = f"\x1b[?1049h\x1b[1;{height}r\x1b(B\x1b[m\x1b[H\x1b[2J"
    recording += "".join(f"{line}\r\x1b[{row}d" for row, line in enumerate(lines, 2)).replace("-" * 9, "-\x1b[8b")
    column = lines[5].index("90%") + 1
    recording += f"\x1b[1;19H2\x1b[6;{column}H6\x1b[24;80H\x1b[1;19H4\x1b[6;{column}H\x1b[1X\x1b[24;80H\x1b[?1049l"
    job, warnings = imported(cli, recording)
    assert (figures(job), job["elapsed_seconds"]) == ([(50, 12000, 250)], 6)
    assert ("too small" in warnings) == (height == 7)
