import pytest

from release.frozen import RELEASES


@pytest.fixture(params=RELEASES, ids=lambda release: release.folder.name)
def release(request):
    return request.param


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
