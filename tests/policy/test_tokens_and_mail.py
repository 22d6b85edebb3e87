import pytest

from slurm_gpustats.policy.mailer import Letter, Mailer, MailError
from slurm_gpustats.policy.snooze import token_in, with_token
from slurm_gpustats.settings.site import MailSettings
from support import machine


@pytest.mark.parametrize(
    "comment",
    [
        "sgpu:keep=4h",
        "a, SGPU:Keep = 4H, b",
        "'sgpu:keep=\"240min\"'",
        "sgpu:keep=1h sgpu:keep=04:00:00",
        "sgpu:keep=4h.",
        "(sgpu:keep=4h)",
        "sgpu:keep=4h see sgpu:docs",
    ],
)
def test_a_token_as_people_write_it(comment):
    assert token_in(comment).seconds == 4 * 3600


@pytest.mark.parametrize(
    "comment", ["sgpu:keep", "sgpu:keep=4", "sgpu:keep=soon", "sgpu-keep=4h", "sgpu:kep=4h", "sgpu:keep=2026-13-01"]
)
def test_what_may_have_been_meant_as_a_token_is_found_but_not_read(comment):
    assert token_in(f"mine {comment}")[:] == (comment, None, None)


@pytest.mark.parametrize("comment", [None, "", "measured by sgpu", "keep=4h", "ask about sgpu: notes"])
def test_other_comments_have_none(comment):
    assert token_in(comment) is None


def test_a_new_token_replaces_the_old_one_and_none_of_the_users_words():
    assert with_token("sgpu: notes, sgpu:wiki sgpu:keep=1h", "NEW") == "sgpu: notes, sgpu:wiki NEW"


@pytest.fixture
def mailer(tmp_path):
    machine.write_script(tmp_path / "mail", f'{{ printf "%s\\n" "$@"; /bin/cat; }} >{tmp_path}/sent')
    machine.write_script(tmp_path / "lookup", f"/bin/cat {tmp_path}/address")
    return lambda **more: Mailer(MailSettings(f"{tmp_path}/mail", **more))


def test_users_text_stays_text(mailer, tmp_path):
    mailer(domain="example.org").send("ann", Letter("a\nBcc: b", ["~!rm", ".", "é"]))
    assert (tmp_path / "sent").read_text() == "-s\na\\nBcc: b\nann@example.org\n ~!rm\n .\n\\xe9\n"


@pytest.mark.parametrize("address", ["", "-Sx", "|cat", "/tmp/file", "a@example.org\nb@example.org"])
def test_only_one_plain_address_is_taken_from_a_lookup(mailer, tmp_path, address):
    (tmp_path / "address").write_text(address)
    with pytest.raises(MailError, match="not a mail address"):
        mailer(lookup=f"{tmp_path}/lookup").send("ann", Letter("", []))
    (tmp_path / "address").write_text("a.b@example.org\n")
    assert mailer(lookup=f"{tmp_path}/lookup --flag").address_of("ann") == "a.b@example.org"


@pytest.mark.parametrize(
    ("settings", "mail_users", "expected"),
    [
        ({}, [], (False, ["ann"])),
        ({}, ["ann", "-Sx@y", "a@home.example"], (True, ["a@home.example"])),
        (
            {"domain": "example.org"},
            ["ann@example.org", "a@home.example"],
            (True, ["ann@example.org", "a@home.example"]),
        ),
        ({"lookup": "/bin/false"}, ["a@home.example"], (True, ["a@home.example"])),
        ({"domain": "example.org"}, ["a@refused.example"], (True, ["ann@example.org"])),
    ],
)
def test_a_jobs_mail_user_is_mailed_too(mailer, tmp_path, settings, mail_users, expected):
    sender = mailer(**settings)
    machine.write_script(tmp_path / "mail", f'case $3 in *refused*) exit 1;; esac; echo "$3" >>{tmp_path}/sent')
    sender.send("ann", Letter("", []), mail_users)
    assert (sender.can_reach("ann", mail_users), (tmp_path / "sent").read_text().split()) == expected


def test_a_mailx_that_waits_for_sendmail_only_if_told_to_is_told_to(mailer, tmp_path):
    sender = mailer(domain="example.org")
    # As Heirloom mailx 12.5 does when sendmail is missing.
    machine.write_script(tmp_path / "mail", '[ -z "${sendwait-}" ] || { echo "message not sent" >&2; exit 1; }')
    with pytest.raises(MailError, match="message not sent"):
        sender.send("ann", Letter("", []))
