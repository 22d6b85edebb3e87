"""`sgpu report accounts`."""

from slurm_gpustats.reports.definition import Definition
from slurm_gpustats.reports.loss_charts import loss_chart
from slurm_gpustats.reports.losses import BY, loss_report

REPORT = Definition(
    name="accounts",
    title="Accounts",
    help="which accounts lost the most GPU-hours, why, and the trend",
    make=loss_report,
    chart=loss_chart,
    place=10,
    groupings=BY,
    usual_by=("account",),
    leads_to="users",
)
