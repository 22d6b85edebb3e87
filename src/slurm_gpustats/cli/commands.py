"""Gathers the subcommands into one Typer app. Plain `sgpu` and `sgpu JOBID` are in `jobs`."""

from slurm_gpustats.cli import (
    admin,
    advise,
    compare,
    demo,
    explain,
    install,
    mark,
    measure,
    nodes,
    policy,
    report,
    watch,
    web,
)
from slurm_gpustats.cli.abbreviations import AbbreviatingCommand
from slurm_gpustats.cli.options import new_app

app = new_app()
app.command("report", cls=AbbreviatingCommand)(report.report)
app.command("watch")(watch.watch)
app.command("compare")(compare.compare)
app.command("advise")(advise.advise)
app.command("explain")(explain.explain)
app.command("snooze")(policy.snooze)
app.command("web")(web.web)
app.command("run", context_settings={"allow_interspersed_args": False})(measure.run)
app.command("mark")(mark.mark)
app.command("import")(measure.import_logs)
app.command("demo")(demo.demo)

admin_app = new_app(help="Install, check and maintain slurm-gpustats.")
for command in (
    *(install.install, admin.doctor, nodes.nodes, nodes.retire, admin.flush, admin.sync, admin.inventory),
    *(install.migrate, admin.prune, admin.export, admin.serve, policy.replay, policy.enforce, policy.digest),
):
    admin_app.command()(command)
admin_app.command("web")(web.site_web)
app.add_typer(admin_app, name="admin")
