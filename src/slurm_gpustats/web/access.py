"""Who is asking, in each of the three ways in, and the data that they may see."""

import hmac
import os
import pwd
from typing import NamedTuple, Protocol

from flask import Request
from werkzeug.exceptions import Forbidden, Unauthorized

from slurm_gpustats.model.filters import Viewer
from slurm_gpustats.query.finder import Sources
from slurm_gpustats.service.gate import Gate
from slurm_gpustats.service.server import MOST_JOBS, QUERY_SECONDS
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.slurm.rights import Rights
from slurm_gpustats.store.database import Database

USER_HEADER = "X-Remote-User"
COOKIE = "sgpu"
THREADS = 8


class Visitor(NamedTuple):
    uid: int
    name: str
    sources: Sources
    rights: Viewer | None
    """The accounts that they coordinate, or None for an admin. It limits what they see only if jobs are private."""
    warning: str | None = None


class Access(Protocol):
    def visitor(self, request: Request) -> Visitor:
        """Raises Unauthorized or Forbidden."""


class OwnAccess:
    """The portal runs as its one user, and reads as `sgpu` would. With no token, a server in front keeps others out."""

    def __init__(self, settings: Settings, sources: Sources, token: str | None) -> None:
        self._sources, self._rights, self.token = sources, Rights(settings.service.admins), token

    def visitor(self, request: Request) -> Visitor:
        header = request.headers.get("Authorization", "").partition(" ")[2]
        given = request.args.get("token") or header or request.cookies.get(COOKIE, "")
        if self.token and not hmac.compare_digest(given.encode(), self.token.encode()):
            raise Unauthorized(
                "This portal is one user's own. Open the address that `sgpu web` printed, with its token."
            )
        uid = os.geteuid()
        try:
            name = pwd.getpwuid(uid).pw_name
        except KeyError:
            name = str(uid)
        return Visitor(uid, name, self._sources, self._rights.of(uid))


class SiteAccess:
    """A proxy has signed the user in, and names them. Only the proxy can open the socket that we listen on."""

    def __init__(self, settings: Settings, url: str) -> None:
        self._gate = Gate(settings, Database(url, timeout=QUERY_SECONDS, pool_size=THREADS), MOST_JOBS)

    def visitor(self, request: Request) -> Visitor:
        name = request.headers.get(USER_HEADER, "")
        if not name:
            raise Unauthorized(f"The proxy did not say who you are. An admin must have it set {USER_HEADER}.")
        try:
            uid = pwd.getpwnam(name).pw_uid
        except (KeyError, ValueError):
            raise Forbidden(f"This cluster has no user {name[:64]!r}. Ask its admins for an account.") from None
        limits = self._gate.limits(uid)
        sources = Sources(self._gate.reader(lambda: limits), lambda: None)
        return Visitor(uid, name, sources, self._gate.rights.of(uid), limits.warning)
