"""The README's and the guide's commands for a checkout, in a fresh copy of this one."""

import os
import subprocess

from support import gpus, machine
from support.manual import INSTALLING, shown_commands


def test_the_demo_and_both_installs_with_pip(library):
    lines = [each.line for each in shown_commands() if INSTALLING.match(each.line)]
    script = "\n".join(line for line in lines if not line.startswith(("apt ", "rpm ")))
    with machine.temporary_folder() as folder:
        (folder / "bin").mkdir()
        subprocess.run(["git", "clone", "--quiet", machine.CHECKOUT, folder / "clone"], check=True)
        (folder / "clone/train.py").write_text("import time; time.sleep(2)")
        gpus.write_scenario(folder / "scenario", [gpus.a100("GPU-a", util=50, memory=gpus.GIB)])
        script = script.replace("/opt/sgpu", f"{folder}/opt").replace("/usr/local/bin/", f"{folder}/bin/")
        own = {"HOME": folder, "TMPDIR": folder, "LD_LIBRARY_PATH": library, "FAKE_NVML_SCENARIO": folder / "scenario"}
        command = ["bash", "-ec", f"{script}\n{folder}/bin/sgpu --version"]
        done = subprocess.run(command, cwd=folder / "clone", env=os.environ | own, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert ("unused_gpus" in done.stdout, "50% of the time a kernel ran" in done.stderr) == (True, True)
