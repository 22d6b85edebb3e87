"""`sgpu web` and `sgpu admin web`."""

import signal
import sys
from contextlib import suppress
from importlib.util import find_spec
from typing import Annotated

import typer

from slurm_gpustats.cli import options as o
from slurm_gpustats.cli import output
from slurm_gpustats.cli.context import Context
from slurm_gpustats.errors import InputError


def web(
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="On 127.0.0.1; 0 is any free one.")] = 0,
    config: o.Config = None,
) -> None:
    """Your own portal, with your own rights. It prints its address; over ssh, forward the port with -L."""
    need_web_extra()  # before Flask is imported
    from slurm_gpustats.web.serving import serve_own

    context = Context(config)
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(0))
    with suppress(KeyboardInterrupt):
        serve_own(context.settings, context.config, port, lambda line: output.show([line]))


def site_web(url_file: o.UrlFile = None, config: o.Config = None) -> None:
    """Serve the site's portal. It needs a proxy that signs people in. The settings are under [web]."""
    need_web_extra()  # before Flask is imported
    from slurm_gpustats.cli.serving import prepare
    from slurm_gpustats.web.serving import serve_site

    context = Context(config)
    serve_site(context.settings, *prepare(context, url_file), lambda line: output.show([line]))


def need_web_extra() -> None:
    if not (find_spec("flask") and find_spec("waitress")):
        raise InputError("the portal's libraries are missing; install sgpu with its [web] extra")
