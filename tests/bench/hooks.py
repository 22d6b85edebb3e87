import statistics
import time

from bench.timing import Row, medians, ratio_row, run
from support import machine
from support.gpus import a100


def measure(lab):
    with lab.site() as site:
        site.play([a100(f"GPU-{number}", util=50, pcie_blocks=1) for number in range(8)])
        machine.write_script(site.folder / "empty.sh", "")
        empty, prolog, epilog = (
            [str(path)] for path in (site.folder / "empty.sh", site.etc / "prolog.sh", site.etc / "epilog.sh")
        )
        no_gpu, times = site.hook_environment(gpus=None), []
        for job_id in range(1, 31):
            environment = site.hook_environment(job_id, "0,1,2,3,4,5,6,7")
            started = run(empty, environment)[0], run(prolog, environment)[0]
            time.sleep(2.5)
            times.append((*started, run(epilog, environment)[0]))
            site.wait_until_quiet()
        assert len(site.jobs()) == len(times)
        nothing, starting, stopping = map(statistics.median, zip(*times, strict=True))
        yield ratio_row("Prolog, GPU job", starting, "an empty sh script", nothing, 5)
        nothing, starting = medians(200, (empty, no_gpu), (prolog, no_gpu))
        yield ratio_row("Prolog, no GPU", starting, "an empty sh script", nothing, 2)
        yield Row("Epilog, 8 GPUs", f"{stopping:.0f} ms", target="≤ 50 ms", met=stopping <= 50)
