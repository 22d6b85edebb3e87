"""Lets long options be shortened, as sacct does. Typer knows only whole names."""

from typing import Any

from slurm_gpustats.cli.help import Command
from slurm_gpustats.errors import InputError

# sacct's long options. Those joined by = mean the same.
_SACCT = """
    accounts allclusters allocations allusers array associations batch-script brief clusters=cluster completion
    constraints delimiter duplicates endtime env-vars expand-patterns federation file flags format=fields gid=group help
    helpformat=help-fields helpreason helpstate jobs json local long name ncpus nnodes noconvert nodelist noheader
    parsable parsable2 partition qos reason starttime state timelimit-max timelimit-min truncate units usage
    use-local-uid user=uid verbose version wckeys whole-hetjob yaml
"""
_SACCT_MEANINGS = {f"--{name}": f"--{names.split('=')[0]}" for names in _SACCT.split() for name in names.split("=")}
_WHOLE_ONLY = ("--install-completion", "--show-completion")  # a slip must not edit the shell's files


class AbbreviatingCommand(Command):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:  # completion must get the words as they were typed
            options = [each for each in self.get_params(ctx) if each.param_type_name == "option"]
            args = _spelled_out(
                args, {name: not getattr(each, "is_flag", False) for each in options for name in each.opts}
            )
        return super().parse_args(ctx, args)


def _spelled_out(arguments: list[str], takes_value: dict[str, bool]) -> list[str]:
    """The arguments with each long option in full. An option's value stays as it is, even if it starts with --."""
    spelled: list[str] = []
    is_value = False
    for position, word in enumerate(arguments):
        if is_value:
            is_value = False
        elif word == "--":
            return spelled + arguments[position:]
        elif word.startswith("--"):
            name, equals, value = word.partition("=")
            name = _full_name(name, takes_value)
            word, is_value = name + equals + value, takes_value.get(name, False) and not equals
        elif word.startswith("-"):  # in -nPo, the first letter that takes a value takes all that follows
            valued = [at for at in range(1, len(word)) if takes_value.get(f"-{word[at]}")]
            is_value = valued[:1] == [len(word) - 1]
        spelled.append(word)
    return spelled


def _full_name(name: str, ours: dict[str, bool]) -> str:
    if name in ours or name == "--":
        return name
    meanings = {meaning for full, meaning in _SACCT_MEANINGS.items() if full.startswith(name)}
    if name in _SACCT_MEANINGS:
        meanings = {_SACCT_MEANINGS[name]}
    if len(meanings) != 1:  # what sacct takes means the same here, whatever options we add
        meanings |= {
            _SACCT_MEANINGS.get(full, full) for full in ours if full.startswith(name) and full not in _WHOLE_ONLY
        }
    if len(meanings) > 1:
        raise InputError(f"{name} is ambiguous; it could be {', '.join(sorted(meanings))}")
    if meanings and meanings.isdisjoint(ours):
        raise InputError(f"this command lacks sacct's {meanings.pop()}; see --help for its own options")
    return meanings.pop() if meanings else name
