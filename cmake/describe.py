"""Usage: describe.py YETT SHARE-DIRECTORY
       describe.py YETT --markdown

Writes the manual page and the shell completions, or prints docs/commands.md, from what
`yett --help` says, so that they cannot drift from the program.
"""
import dataclasses
import gzip
import pathlib
import re
import subprocess
import sys

FLAG = re.compile(r"^  (?:-(\w), )?--([\w-]+)(?: (\S+(?: \S+)*))?\s{2,}(\S.*)$", re.MULTILINE)
PATH_VALUE = re.compile("FILE|DIR|PATH|SOCKET|OUT")
MOST_FLAGS_REPEATED = 10


@dataclasses.dataclass
class Flag:
    letter: str
    name: str
    value: str
    help: str

    @property
    def spellings(self) -> list[str]:
        return ([f"-{self.letter}"] if self.letter else []) + [f"--{self.name}"]


@dataclasses.dataclass
class Command:
    name: str
    summary: str
    usage: str
    flags: list[Flag]
    details: str

    @property
    def verbs(self) -> list[str]:
        """The words that may follow, such as `mint` after `token`."""
        return re.findall(r"(?:^|yett \w+ )([a-z]+)\b", self.usage)


def output(*argv: str) -> str:
    return subprocess.check_output(argv, text=True)


def read_command(yett: str, name: str, summary: str) -> Command:
    head, rest = output(yett, name, "--help").split("\nOptions:\n", 1)
    options, _, details = rest.partition("\n\n")
    usage = head.split("\n\n")[0].removeprefix(f"Usage: yett {name}").strip()
    return Command(name, summary, usage, [Flag(*found) for found in FLAG.findall(options)], details)


def read_groups(yett: str) -> dict[str, list[Command]]:
    """The paragraphs of `yett --help` between its description and its options."""
    groups = {}
    for paragraph in output(yett, "--help").split("\n\nOptions:\n")[0].split("\n\n")[2:]:
        title, *lines = paragraph.splitlines()
        groups[title.rstrip(":")] = [read_command(yett, *line.split(maxsplit=1)) for line in lines]
    return groups


def roff(text: str) -> str:
    text = text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq")
    return re.sub(r"^\.", r"\\&.", re.sub("`([^`]*)`", r"\\fB\1\\fR", text), flags=re.MULTILINE)


def roff_paragraphs(text: str) -> list[str]:
    """Prose is filled; a paragraph with indented lines is kept as it is."""
    return [f".PP\n.nf\n{roff(part)}\n.fi" if "\n  " in f"\n{part}" else f".PP\n{roff(part)}"
            for part in text.strip("\n").split("\n\n")]


def manual(version: str, overview: str, commands: list[Command]) -> str:
    usage, description, *_, examples = overview.split("\n\n")
    lines = [f'.TH YETT 1 "" "{version}" "User Commands"', ".ad l", ".nh",
             ".SH NAME", r"yett \- egress gateway and sandbox for untrusted code",
             ".SH SYNOPSIS", roff(usage.removeprefix("Usage: ")),
             ".SH DESCRIPTION", roff(description), *roff_paragraphs(examples), ".SH COMMANDS"]
    for command in commands:
        forms = [roff(form.strip()) for form in f"yett {command.name} {command.usage}".split("\n")]
        lines += [f".SS {command.name}", "\n.br\n".join(forms), ".PP", roff(command.summary)]
        for flag in command.flags:
            lines += [".TP", roff(f"`{', '.join(flag.spellings)}` {flag.value}"), roff(flag.help)]
        lines += roff_paragraphs(command.details)
    return "\n".join([*lines, ".SH SEE ALSO", "The full manual is in share/doc/yett/docs.", ""])


def markdown_command(command: Command, flags_shown: dict[str, list[Flag]]) -> list[str]:
    forms = [form.strip() for form in f"yett {command.name} {command.usage}".split("\n")]
    lines = [f"## yett {command.name}", "", f"{command.summary}.", "", "```text", *forms, "```", ""]
    same = [name for name, flags in flags_shown.items() if flags == command.flags]
    own = [flag for flag in command.flags if flag.name != "help"]
    if same and len(own) > MOST_FLAGS_REPEATED:
        lines += [f"It has the options of [`yett {same[0]}`](#yett-{same[0]}).", ""]
    elif own:
        lines += ["| Option | Meaning |", "| --- | --- |"]
        for flag in own:
            cells = (f"`{' '.join([', '.join(flag.spellings), flag.value]).strip()}`", flag.help)
            lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
        lines.append("")
    flags_shown[command.name] = command.flags
    return [*lines, "```text", command.details.strip("\n"), "```", ""]


def markdown(groups: dict[str, list[Command]]) -> str:
    lines = ["# Commands", "",
             "<!-- Written by: python3 cmake/describe.py build/yett --markdown >docs/commands.md "
             "-->", "",
             "`yett COMMAND --help` and `man yett` have the same text. `yett --version` prints the "
             "version.", "", "| To | Commands |", "| --- | --- |"]
    for title, group in groups.items():
        links = ", ".join(f"[{command.name}](#yett-{command.name})" for command in group)
        lines.append(f"| {title} | {links} |")
    lines.append("")
    flags_shown: dict[str, list[Flag]] = {}
    for group in groups.values():
        for command in group:
            lines += markdown_command(command, flags_shown)
    return "\n".join(lines)


def bash(commands: list[Command]) -> str:
    cases = "\n".join(
        f"        {command.name}) verbs='{' '.join(command.verbs)}' "
        f"flags='{' '.join('--' + flag.name for flag in command.flags)}' ;;"
        for command in commands)
    return f"""_yett() {{
    local word=${{COMP_WORDS[COMP_CWORD]}} verbs= flags=
    if ((COMP_CWORD == 1)); then
        verbs='{' '.join(command.name for command in commands)}' flags='--help --version'
    elif [[ " ${{COMP_WORDS[*]:0:COMP_CWORD}} " != *' -- '* ]]; then
        case ${{COMP_WORDS[1]}} in
{cases}
        esac
        ((COMP_CWORD == 2)) || verbs=
    fi
    [[ $word != -* ]] || verbs=$flags
    mapfile -t COMPREPLY < <(compgen -W "$verbs" -- "$word")
}}
complete -o default -F _yett yett
"""


def quoted(text: str) -> str:
    """As one word, for zsh and fish alike."""
    return "'" + text.replace("'", "'\\''") + "'"


def zsh_flag(flag: Flag, spelling: str) -> str:
    def plain(text: str) -> str:
        return re.sub(r"([][:])", r"\\\1", text)
    action = "_files" if PATH_VALUE.search(flag.value) else " "
    value = f":{plain(flag.value)}:{action}" if flag.value else ""
    return quoted(f"*{spelling}[{plain(flag.help)}]{value}")


def zsh(commands: list[Command]) -> str:
    names = " ".join(quoted(f"{command.name}:{command.summary}") for command in commands)
    lines = ["#compdef yett", f"local -a names=({names})",
             "if ((CURRENT == 2)); then _describe command names; return; fi",
             "shift words; ((CURRENT--))", "case $words[1] in"]
    for command in commands:
        specs = [zsh_flag(flag, name) for flag in command.flags for name in flag.spellings]
        if command.verbs:
            specs.append(quoted(f"1:action:({' '.join(command.verbs)})"))
        lines.append(f"{command.name}) _arguments -S {' '.join(specs)} '*:file:_files' ;;")
    return "\n".join([*lines, "esac", ""])


def fish(commands: list[Command]) -> str:
    lines = []
    for command in commands:
        lines.append(f"complete -c yett -f -n __fish_use_subcommand -a {command.name} "
                     f"-d {quoted(command.summary)}")
        within = f"complete -c yett -n '__fish_seen_subcommand_from {command.name}'"
        lines += [f"{within} -f -a {verb}" for verb in command.verbs]
        for flag in command.flags:
            short = f" -s {flag.letter}" if flag.letter else ""
            value = "" if not flag.value else " -r" if PATH_VALUE.search(flag.value) else " -x"
            lines.append(f"{within}{short} -l {flag.name}{value} -d {quoted(flag.help)}")
    return "\n".join([*lines, ""])


def main(yett: str, share: str) -> None:
    overview = output(yett, "--help")
    commands = [command for group in read_groups(yett).values() for command in group]
    page = manual(output(yett, "--version").strip(), overview, commands)
    for name, content in (("man/man1/yett.1.gz", gzip.compress(page.encode(), mtime=0)),
                          ("bash-completion/completions/yett", bash(commands).encode()),
                          ("zsh/vendor-completions/_yett", zsh(commands).encode()),
                          ("fish/vendor_completions.d/yett.fish", fish(commands).encode())):
        path = pathlib.Path(share, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


if __name__ == "__main__":
    if sys.argv[2] == "--markdown":
        print(markdown(read_groups(sys.argv[1])), end="")
    else:
        main(*sys.argv[1:])
