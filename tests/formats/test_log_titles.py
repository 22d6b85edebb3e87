"""Titles that scripts made, and formats that we do not read."""

import re

import pytest

from support.logs import BUSY_AND_IDLE, csv_log, figures, imported

BOTH = ("{at},0,90,12000,250", "{at},1,0,0,50")


SAME = [
    csv_log("timestamp,gpu_index,gpu_util_pct,mem_used_mib,power_w", *BOTH),
    csv_log("Timestamp,GPU_ID,GPU_Utilization(%),Memory_Used(MB),Power Used", *BOTH),
    csv_log("time,gpu,utilization_gpu,vram_used_mb,power_draw_W", *BOTH),
    csv_log("# ts,deviceId,GPU %,gpuMemUsageMiB,GPU Power (W)", *BOTH),
    csv_log("TIMESTAMP;CARD;GPU LOAD;USED MEMORY [MIB];POWER", *(row.replace(",", ";") for row in BOTH)),
    csv_log("time gpu util mem_used_mb power", "{at:%T} 0 90 12000 250", "{at:%T} 1 0 0 50"),
    csv_log("Date,Time,index,util,mem_used,power", "{at:%F,%T},0.0,90,12000 MiB,250", "{at:%F,%T},1.0,0,0 MiB,50"),
    csv_log(
        "elapsed_s,device,util_ratio,mem_used_gib,power_mw",
        "{second},cuda:0,.9,11.71875,2.5e5",
        "{second},cuda:1,0,0,5e4",
    ),
    csv_log(
        "timestamp,idx,util,mem_used_bytes,pwr",
        "{at:%Y%m%d_%H%M%S},0,90,12582912000,250",
        "{at:%Y%m%d_%H%M%S},1,0,0,50",
    ),
    csv_log("date,time,gpu_id,util,mem_used_mb,power\n,,,,,", *(row.replace("{at}", "46086,{at:%T}") for row in BOTH)),
]


def test_titles(cli):
    for log in SAME:
        job, warnings = imported(cli, log)
        assert (figures(job), job["elapsed_seconds"], warnings) == (BUSY_AND_IDLE, 60, ""), log


def test_ignored_columns_are_named_and_the_hosts_memory_is_one(cli):
    job, warnings = imported(cli, csv_log("time,cpu_pct,mem_used_mb,gpu_util,gpu_mem_used_mb", "{at},5,777,90,12000"))
    assert (figures(job), "ignored 'cpu_pct', 'mem_used_mb'" in warnings) == ([(90, 12000, None)], True)


def test_a_row_of_units_and_an_unknown_title_for_the_time(cli):
    job, _ = imported(cli, csv_log("Date,Time,Utilization\n,,-", "{at:%F,%T},90"))
    assert job["start"] == "2026-03-05T10:00:00+00:00"
    log = csv_log("Zeit,gpu_util", "{at},90")
    assert "ignored 'Zeit'" in imported(cli, log, status=2)
    assert imported(cli, log, "--columns", "zeit=timestamp")[0]["elapsed_seconds"] == 60


def test_a_jobs_output_is_no_header_or_row(cli):
    log = "utilization.gpu [%]\n90 %\npower\nloss: 5\nGPU usage\n90 %\n"
    job, warnings = imported(cli, log, "--interval", 1)
    assert (figures(job), job["elapsed_seconds"], "skipped 3 lines" in warnings) == ([(90, None, None)], 2, True)


@pytest.mark.parametrize("title", ["mem_used", "gpu_memory_mb", "mem_util", "Memory Max", "memory_used_pct"])
def test_a_doubtful_column_is_unknown_until_it_is_named(cli, title):
    log = csv_log(f"timestamp,gpu_util,{title}", "{at},90,20")
    job, warnings = imported(cli, log)
    assert (figures(job), job["gpus"][0]["memory_activity_percent"]) == ([(90, None, None)], None)
    assert f"--columns '{title}=" in warnings
    for option in (f"{title}=memory.used[GiB]", "timestamp,utilization.gpu,memory.used[GiB]"):
        job, warnings = imported(cli, log, "--columns", option)
        assert (figures(job), warnings) == ([(90, 20480, None)], "")


@pytest.mark.parametrize(
    ("header", "row", "words", "option"),
    [
        ("time,gpu_util", "{at},0.9", "may be a fraction", "gpu_util=utilization.gpu[fraction]"),
        ("time,gpu,cpu,power", "{at},90,5,N/A", "number or its utilisation", "gpu=utilization.gpu"),
        ("time,gpu_util", "{second},90", "a number with no unit", "time=elapsed[s]"),
        ("time,gpu0_util,gpu1_util", "{at},90,0", "side by side", "timestamp,utilization.gpu,_"),
        ("time,util,util", "{at},90,0", "may be two GPUs", "timestamp,utilization.gpu,_"),
    ],
)
def test_a_doubt_that_would_spoil_all_is_refused(cli, header, row, words, option):
    refusal = imported(cli, csv_log(header, row), status=2)
    assert words in refusal and "--columns" in refusal
    assert figures(imported(cli, csv_log(header, row), "--columns", option)[0]) == [(90, None, None)]


@pytest.mark.parametrize(
    ("log", "name"),
    [
        ("# gpu   pid  type  sm  mem  command\n# Idx  #  C/G  %  %  name\n  0  42  C  90  30  python\n", "pmon"),
        (csv_log("timestamp, pid, used_gpu_memory [MiB]", "{at}, 42, 900 MiB"), "--query-compute-apps"),
        ("\n==============NVSMI LOG==============\n\nTimestamp : Thu Mar  5 10:00:00 2026\n", "nvidia-smi -q`"),
        ('<?xml version="1.0" ?>\n<nvidia_smi_log>\n', "-q -x"),
        ("n1  Thu Mar  5 10:00:00 2026\n[0] Tesla T4 | 41°C,  90 % | 12000 / 15360 MB |\n", "gpustat"),
        ('{"time": 1, "gpu_util": 90, "power": 250}\n', "JSON"),
        ("GPU 0 is at 90 percent\n", "neither"),
    ],
    ids=lambda value: value[:12],
)
def test_another_format_is_named_with_a_command_that_works(cli, log, name):
    refusal = imported(cli, log, status=2)
    assert (name in refusal, "--columns" in refusal) == (True, False)
    fields = refusal.partition("nvidia-smi --query-gpu=")[2].split()[0]
    job, _ = imported(cli, csv_log(fields, "{at}, 0, GPU-a, Tesla T4, 90 %, 12000 MiB, 15360 MiB, 250 W"))
    assert figures(job) == BUSY_AND_IDLE[:1]


@pytest.mark.parametrize("beside", ["cpu_percent", "gpu_memory_mb"])
def test_memory_that_may_be_the_hosts_is_unknown_until_it_is_named(cli, beside):
    log = csv_log(f"timestamp,{beside},memory_used_gb,gpu_util", "{at},5,20,90")
    job, warnings = imported(cli, log)
    assert (figures(job), "'memory_used_gb=memory.used[GiB]'" in warnings) == ([(90, None, None)], True)
    assert figures(imported(cli, log, "--columns", "memory_used_gb=memory.used[GiB]")[0]) == [(90, 20480, None)]


@pytest.mark.parametrize(("title", "cell", "named"), [("load", "0.9", "load=utilization.gpu"), ("gpu_util", "1.0", "")])
def test_a_fraction_is_not_taken_for_a_percentage(cli, title, cell, named):
    log = csv_log(f"timestamp,{title}", f"{{at}},{cell}")
    assert "may be a fraction" in imported(cli, log, "--columns", named, status=2)


def test_the_hints_work(cli):
    log = csv_log("timestamp,gpu_util,memory_used,power_usage", "{at},90,12582912000,250000")
    hints = re.findall(r"--columns '(.*?)'", imported(cli, log)[1])
    assert figures(imported(cli, log, "--columns", ",".join(hints))[0]) == BUSY_AND_IDLE[:1]
    bare = csv_log("", "{at}, A100, 90 %, 7 %, 12000 MiB, 250 W")
    hint = imported(cli, bare, status=2).split()[-1]
    assert figures(imported(cli, bare, "--columns", hint)[0]) == BUSY_AND_IDLE[:1]
    assert "(we read c," in imported(cli, log, "--columns", "gpu_util=temperature.gpu[F]", status=2)
