import pytest

from slurm_gpustats.errors import InputError
from slurm_gpustats.model.calendar import Calendar
from slurm_gpustats.settings.site import load_settings, parse_settings

TEXT = '# Größe\nspool = "/s"\n[idle]\nmin_seconds = 30\n'


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_ordinary_variants_read_alike(encoding, line_end):
    settings = parse_settings(TEXT.replace("\n", line_end).encode(encoding))
    assert (settings.spool, settings.idle.min_seconds, settings.idle.threshold_percent) == ("/s", 30, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('spol = "/s"', "unknown key spol; did you mean spool?"),
        ("[idle]\nthreshold = 1", "did you mean idle.threshold_percent?"),
        ("[idle]\nprivate = true", "unknown key idle.private; did you mean private?"),
        ('[idle]\nmin_seconds = "60"', "idle.min_seconds must be a number"),
        ("[idle]\nthreshold_percent = 101", "from 0 to 100"),
        ("[idle]\nmin_seconds = nan", "must be a number"),
        ('private = "yes"', "true or false"),
        ("idle = 3", r"idle must be a \[section\]"),
        ("spool = /s", "not valid TOML.*line 1"),
        ('spool = "s"', "absolute path"),
        ('timezone = "Mars/Olympus"', "Mars/Olympus"),
        ("[sampler]\ninterval_seconds = 0", "from 0.1 to 60"),
        ('[sampler]\ngpu_order = "pci"', "one of auto"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(InputError, match=message):
        parse_settings(text.encode())


@pytest.mark.parametrize(("typed", "midnight"), [("utc", 0), ("europe/OSLO", -3600)])
def test_a_time_zone_in_any_letter_case(typed, midnight):
    assert Calendar(parse_settings(f'timezone = "{typed}"'.encode()).timezone).midnight("1970-01-01") == midnight


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_long_comment_is_no_deep_key(encoding):
    assert parse_settings(f"spool = '/s'\n# {'.' * 2000}\n".encode(encoding)).spool == "/s"


def test_another_encoding_is_refused_by_name():
    with pytest.raises(InputError, match="save it as UTF-8"):
        parse_settings(TEXT.encode("latin-1"))


def test_the_option_comes_before_the_variable(tmp_path, monkeypatch):
    for name in ("option", "variable"):
        (tmp_path / name).write_text(f'cluster = "{name}"')
    monkeypatch.setenv("SGPU_CONFIG", str(tmp_path / "variable"))
    assert load_settings(None).cluster == "variable"
    assert load_settings(str(tmp_path / "option")).cluster == "option"
    with pytest.raises(InputError, match="No such file"):
        load_settings(str(tmp_path / "absent"))
