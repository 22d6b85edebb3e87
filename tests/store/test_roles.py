"""The admin's way to a server: the SQL that install prints, and what each role can then do."""

import json
import re

import pytest

from slurm_gpustats.errors import UnreachableError
from support import machine
from support.store import Store

SECRET = "s3cret-of-the-writer"


def test_from_the_printed_sql_to_a_job(site, server):
    machine.need("setpriv", root=True)
    site.config.unlink()
    secret_file, reader = site.etc / "writer.url", server.url("site", "site_reader:open")
    secret_file.write_text(server.url("site", f"site_writer:{SECRET}") + "\n")
    install = ["admin", "install", "--dir", site.etc, "--spool", site.spool]
    install += ["--database", reader, "--writer-url-file", secret_file]
    assert f"chmod 600 {secret_file}" in site.sgpu(*install, status=2).stderr
    secret_file.chmod(0o600)

    refused = site.sgpu(*install, status=3)
    sql = re.search(r"(?s)CREATE.*;", refused.stdout)[0]
    server.sql(sql.replace("WRITER_PASSWORD", SECRET).replace("READER_PASSWORD", "open"))
    assert "The database is ready" in site.sgpu(*install).stdout

    site.hook("prolog")
    machine.wait_for(site.couriers)
    commands = " ".join(machine.processes_naming(site.folder).values())
    site.hook("epilog")
    site.sgpu("admin", "flush")
    assert site.jobs(7, uid=machine.NOBODY)[0]["summary"]["gpu_util_percent"]["max"] == 50
    for statement in ("DELETE FROM runs", "UPDATE gpus SET slot = 'x'", "DROP TABLE runs", "CREATE TABLE t (a INT)"):
        with pytest.raises(UnreachableError, match=r"denied|must be owner"):
            Store(reader).sql(statement)
    doctor = site.sgpu("admin", "doctor", "--json", status=None).stdout
    checks = {check["name"]: check["status"] for check in json.loads(doctor)["checks"]}
    assert (checks["writer"], checks["reader"]) == ("ok", "ok")

    secret_file.write_text(server.url("site", f"site_writer:{SECRET}-wrong"))
    site.hook("epilog", 8)
    failed = site.sgpu("admin", "flush", "--timeout", 2, status=3)
    site.logged("Records wait")
    seen = [commands, doctor, refused.stdout, refused.stderr, failed.stderr, site.config.read_text(), *site.syslog]
    assert SECRET not in " ".join(seen)
