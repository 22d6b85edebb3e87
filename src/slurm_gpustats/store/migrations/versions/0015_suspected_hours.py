"""Has the stored runs judged anew, since hours that are only suspected no longer count as lost."""

from datetime import datetime

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    marks = sa.table("marks", sa.column("name"), sa.column("moment", sa.DateTime))
    if op.get_bind().scalar(sa.text("SELECT COUNT(*) FROM runs")):
        op.execute(marks.delete().where(marks.c.name == "unjudged before"))
        op.execute(marks.insert().values(name="unjudged before", moment=datetime(3001, 1, 1)))
