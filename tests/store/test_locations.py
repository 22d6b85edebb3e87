"""A URL's file reads alike, however it was saved."""

import pytest

from slurm_gpustats.store.locations import read_url_file

URL = "postgresql://reader:größe@host/sgpu"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_url_file_in_any_usual_encoding(tmp_path, encoding):
    (tmp_path / "url").write_bytes(f"{URL}\r\n".encode(encoding))
    assert read_url_file(str(tmp_path / "url")) == URL
