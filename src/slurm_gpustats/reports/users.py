"""`sgpu report users`."""

from slurm_gpustats.reports.definition import Definition
from slurm_gpustats.reports.loss_charts import loss_chart
from slurm_gpustats.reports.losses import BY, loss_report

REPORT = Definition(
    name="users",
    title="Users",
    help="who lost the most GPU-hours, why, and the trend",
    make=loss_report,
    chart=loss_chart,
    place=20,
    groupings=BY,
    usual_by=("user",),
    leads_to="users",
)
