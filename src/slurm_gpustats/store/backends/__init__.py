"""What differs between the three databases. Each module has `create_engine(url, access)`."""

from typing import Any, NamedTuple

import sqlalchemy as sa

CONNECT_SECONDS = 5


class Access(NamedTuple):
    writable: bool
    timeout: float
    """The longest that one statement may take or wait."""
    pool_size: int

    @property
    def whole_seconds(self) -> int:
        return max(1, round(self.timeout))


def new_engine(url: sa.URL, access: Access, arguments: dict[str, Any], **options: Any) -> sa.Engine:
    """`arguments` are for the driver. An option of the same name in the URL wins."""
    if access.pool_size:
        options |= {"pool_size": access.pool_size, "max_overflow": 0, "pool_pre_ping": True, "pool_recycle": 3600}
    else:
        options["poolclass"] = sa.NullPool
    if url.get_backend_name() != "sqlite":
        options["isolation_level"] = "READ COMMITTED" if access.writable else "REPEATABLE READ"
    arguments = {name: value for name, value in arguments.items() if name not in url.query}
    return sa.create_engine(url, connect_args=arguments, hide_parameters=True, **options)
