import pytest

from release.frozen import RELEASES
from release.installing import has_commit, install_commit
from support import machine


@pytest.fixture(params=RELEASES, ids=lambda release: release.folder.name)
def release(request):
    return request.param


@pytest.fixture
def released_venv(release):
    machine.need("git", "flock", "setsid", "logger")
    commit = release.json("about")["commit"]
    if not has_commit(commit):
        pytest.skip(f"needs commit {commit[:7]} in the git history")
    with machine.temporary_folder() as folder:
        yield install_commit(commit, folder)[0]


@pytest.fixture
def sgpu(cli):
    return lambda *arguments: cli(*arguments).out


@pytest.fixture
def migrated(release, cli):
    """Gives an empty database the release's tables and rows, and upgrades it as an admin would."""

    def migrate(url=f"sqlite:///{cli.folder}/released.db"):
        release.write_database(url)
        release.write_settings(cli.config, cli.folder, url)
        cli("admin", "migrate")
        return url

    return migrate
