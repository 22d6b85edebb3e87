"""Freezes a release into fixtures/: PYTHONPATH=tests .venv/bin/python -m release.freeze COMMIT

Run it once for each release, and never edit what it wrote.
"""

import base64
import contextlib
import json
import os
import re
import shutil
import sqlite3
import sys
import time

from release import questions, workload
from release.frozen import FIXTURES, NEUTRAL_BOOT, NEUTRAL_FOLDER, NEUTRAL_VENV, Release, boot_id
from release.installing import git, install_commit
from support import gpus, machine
from support.site import Site

# For the keys that have no default, and so that jobs of a few seconds are judged.
_SETTINGS = {
    "database": f'"sqlite:///{NEUTRAL_FOLDER}/sgpu.db"',
    "writer_url_file": f'"{NEUTRAL_FOLDER}/writer.url"',
    "owner_url_file": f'"{NEUTRAL_FOLDER}/writer.url"',
    "spool": f'"{NEUTRAL_FOLDER}/spool"',
    "cluster": '"test"',
    "timezone": '"UTC"',
    "service.socket": f'"{NEUTRAL_FOLDER}/sgpu.sock"',
    "service.admins": '["operator"]',
    "web.proxy_group": '"www-data"',
    "mail.domain": '"example.org"',
    "mail.lookup": '"/bin/echo"',
    "policy.rules": '[{ name = "idle", when = "idle", warn_after_seconds = 3600, cancel_after_seconds = 7200 }]',
    "sampler.kernel_log": '"/dev/null"',
    "idle.min_seconds": "2",
    "findings.min_idle_seconds": "3",
    "findings.min_working_seconds": "3",
    "findings.exempt_partitions": '["debug"]',
    "findings.exempt_qos": '["free"]',
    "findings.text": '{ slow_start = "Stage the data first." }',
    "findings.links": '{ slow_start = "https://example.org/staging" }',
    "rates.currency": '"EUR"',
    "rates.gpu_hour": "1.5",
    "rates.gpu_hour_by_model": "{ H100 = 3.0 }",
    "rates.kwh": "0.3",
    "rates.co2_kg_per_kwh": "0.4",
}
_UNLISTED_FLAGS = {"": ["-L", "--allclusters", "-X", "--allocations"], "explain": ["--config=1"]}


class Freezer(Release):
    def __init__(self, folder, venv, source, library):
        super().__init__(folder)
        self._venv, self._source, self._library = venv, source, library

    def freeze(self, commit):
        self._settings()
        for migration in self._source.glob("src/**/migrations/versions/*.py"):
            self._save(f"migrations/{migration.name}", migration.read_text())
        window = ["-S", _day(-1), "-E", _day(2)]
        self._save_json("about", {"commit": commit, "window": window})
        self._database()
        self._answers(window)
        self._spool()

    def _settings(self):
        defaults = self._documented("settings")
        values = {key: _SETTINGS.get(key, cell.strip("`")) for key, cell in defaults.items()}
        self._save("sgpu.toml", "".join(f"{key} = {value}\n" for key, value in values.items()))

    def _database(self):
        with self._site() as site:
            for name in ("prolog.sh", "epilog.sh"):
                self._save(name, _neutral((site.etc / name).read_text(), site))
            workload.fill_database(site)
            self._save_json("database", _rows(site.folder / "sgpu.db"))

    def _answers(self, window):
        """From the saved rows, as the tests will load them."""
        with self._site() as site:
            url, sgpu = f"sqlite:///{site.folder}/frozen.db", questions.output_of(site)
            self.write_database(url)
            self.write_settings(site.config, site.folder, url)
            run_ids = [row["run_id"] for row in self.json("database")["runs"]]
            figures = {"jobs": {run_id: questions.job_figures(sgpu, run_id) for run_id in run_ids}}
            figures["reports"] = {kind: questions.report_figures(sgpu, kind, window) for kind in questions.REPORTS}
            figures["chart"] = questions.chart(sgpu, 1)
            figures["views"] = {view: questions.view_rows(url, view) for view in questions.VIEWS}
            self._save_json("database_figures", figures)
            interface = {
                "programs": sorted(path.name for path in self._venv.glob("bin/sgpu*")),
                "flags": _flags(sgpu),
                "fields": questions.fields(sgpu),
                "abbreviations": _abbreviations(sgpu),
                "headers": questions.headers(sgpu, window),
                "json_keys": questions.json_keys(sgpu, window),
                "finding_codes": list(self._documented("findings")),
                "view_columns": questions.view_columns(url),
            }
        with self._site() as site:
            self._save_json("interface", interface | {"keys_while_running": questions.keys_while_running(site)})

    def _spool(self):
        with self._site() as site:
            job_ids, times = workload.fill_spool(site), {}
            for path in sorted(site.spool.glob("*/*")):
                if path.is_file() and path.suffix != ".lock":
                    name = str(path.relative_to(site.spool))
                    times[name] = path.stat().st_mtime
                    self._save(f"spool/{name}", _neutral(path.read_text(), site))
            self._save_json("spool_times", times)
        with self._site() as site:
            self.write_spool(site)
            site.sgpu("admin", "flush")
            figures = questions.spool_figures(site, job_ids, self.json("about")["window"])
            self._save_json("spool_figures", figures)

    @contextlib.contextmanager
    def _site(self):
        with contextlib.closing(Site(self._venv, self._library)) as site:
            self.write_settings(site.config, site.folder)
            yield site

    def _documented(self, page):
        """A test in each release holds these tables to its code."""
        return dict(
            re.findall(r"(?m)^\| `([\w.]+)` \| (.*?) \|", next(self._source.glob(f"docs/**/{page}.md")).read_text())
        )

    def _save(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def _save_json(self, name, value):
        self._save(f"{name}.json", _json_lines(value, depth=2) + "\n")


def _json_lines(value, depth):
    """One line for each row or job: small, yet fit for grep."""
    if depth and isinstance(value, dict):
        return "{\n" + ",\n".join(f"{json.dumps(key)}:{_json_lines(value[key], depth - 1)}" for key in value) + "\n}"
    if depth and isinstance(value, list) and value and isinstance(value[0], dict):
        return "[\n" + ",\n".join(_json_lines(item, 0) for item in value) + "\n]"
    return json.dumps(value, separators=(",", ":"))


def _day(offset):
    return time.strftime("%Y-%m-%d", time.gmtime(time.time() + offset * 86400))


def _neutral(text, site):
    text = text.replace(str(site.venv), NEUTRAL_VENV).replace(str(site.folder), NEUTRAL_FOLDER)
    return text.replace(boot_id(), NEUTRAL_BOOT)


def _rows(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.row_factory = sqlite3.Row
        database.execute("BEGIN")  # a courier is still writing
        # The migration makes the locks' rows itself.
        names = database.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'write_locks'")
        return {name: list(map(_cells, database.execute(f"SELECT * FROM {name}"))) for [name] in names.fetchall()}


def _cells(row):
    known = {name: value for name, value in dict(row).items() if value is not None}
    return {name: base64.b64encode(value).decode() if type(value) is bytes else value for name, value in known.items()}


def _flags(sgpu):
    """For each command, words that use all its flags. Those that take a value are given one."""
    commands = ["", *re.findall(r"(?m)^ +sgpu ([a-z]+)  ", sgpu("--help"))]
    commands += [f"admin {name}" for name in re.findall(r"(?m)^  ([a-z]+)  ", sgpu("admin", "--help"))]
    found = {}
    for command in commands:
        words = list(_UNLISTED_FLAGS.get(command, []))
        for usage in re.findall(r"(?m)^  (-\S+(?: \S+)*)", sgpu(*command.split(), "--help").partition("Options:")[2]):
            spellings = re.split(r", | / | ", usage)
            value = "" if spellings[-1].startswith("-") else "1"
            for flag in (each for each in spellings if each.startswith("-")):
                words.append(f"{flag}={value}" if value and flag.startswith("--") else flag + value)
        sgpu(*command.split(), "--help", *words)
        found[command] = " ".join(words)
    return found


def _abbreviations(sgpu):
    """The shortest start of each title that names it."""
    starts = [title[:length] for title in questions.fields(sgpu) for length in range(len(title), 0, -1)]
    starts = sorted(set(starts) - {"All"}, key=lambda start: (-len(start), start))  # "all" is every field
    return dict(zip(questions.fields_named(sgpu, starts), starts, strict=True))


def main(name):
    os.umask(0o022)
    os.environ["TZ"] = "UTC"
    commit = git("rev-parse", f"{name}^{{commit}}").decode().strip()
    with machine.temporary_folder() as work:
        venv, source = install_commit(commit, work)
        Freezer(work / "frozen", venv, source, gpus.build_library(work / "library")).freeze(commit)
        shutil.copytree(work / "frozen", FIXTURES / commit[:7])


if __name__ == "__main__":
    main(*sys.argv[1:])
