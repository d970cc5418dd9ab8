"""Writes docs/settings.md from the commands themselves. Run `python -m docs.settings_page` after changing a flag."""

from collections import defaultdict
from pathlib import Path

from cyclopts import Argument

from ufaformer import cli

PAGE = Path(__file__).with_name("settings.md")

INTRODUCTION = """\
# Settings

<!-- Written by `python -m docs.settings_page`. Edit the code's docstrings, or that script. -->

Every flag below can be given in three ways. The first that is present wins, and replaces a whole list or table.

| Way | Example |
|---|---|
| A flag | `--batch-size 8` |
| A variable | `UFAFORMER_BATCH_SIZE=8` |
| A TOML file, named by `--config` or `UFAFORMER_CONFIG` | `batch_size = 8` |

One file serves every command. Each takes the keys that it has, and a table named after a command applies to it alone.
A key or a `UFAFORMER_*` variable that no command has is an error. Paths are relative to the working directory.

```toml
model = "starter"
bootstrap_servers = "localhost:9092"
allow_host = ["images.internal"]

[pass_field]
author = "user.id"

[run]
input_topic = "posts"
redis_url = "redis://localhost:6379"
```

Keep a key under its command's table when commands read it differently: `preset`, `batch_size`, `precision`, `output`
and `to_topic` are such keys. Kafka and range settings are needed only when a command reads or writes a topic.

Give passwords as variables or in the file, because other users of a host can read flags. They are never printed.

Exit statuses: 0 for success, 1 for an error, 2 for a flag or value that cannot be parsed, and 130 after Ctrl-C.
"""


def render() -> str:
    app = cli.build()
    arguments = {name: _shown(app[name].assemble_argument_collection(parse_docstring=True)) for name in cli.COMMANDS}
    groups = {name: _groups(each) for name, each in arguments.items()}
    # A group that several commands take is listed once, as the first of them has it.
    shared = {}
    for title in dict.fromkeys(title for each in groups.values() for title in each if title):
        users = [each[title] for each in groups.values() if title in each]
        if len(users) > 1 and len({tuple(argument.name for argument in user) for user in users}) == 1:
            shared[title] = users[0]

    sections = [INTRODUCTION, "## Every command\n"]
    sections.append(_table(_shown(app.meta.assemble_argument_collection(parse_docstring=True))))
    for name, (_, summary) in cli.COMMANDS.items():
        links = ", ".join(f"[{title}](#{title.lower()}-settings)" for title in groups[name] if title in shared)
        sections += [f"## ufaformer {name}\n", summary + (f" It also takes: {links}.\n" if links else "\n")]
        sections.append(_table(each for title, own in groups[name].items() if title not in shared for each in own))
    for title, each in shared.items():
        sections += [f"## {title} settings\n", _table(each)]
    return "\n".join(sections)


def _shown(arguments) -> list[Argument]:
    return [argument for argument in arguments if argument.show and argument.name != "--help"]


def _groups(arguments: list[Argument]) -> dict[str, list[Argument]]:
    groups = defaultdict(list)
    for argument in arguments:
        title = argument.parameter.group[0].name
        groups["" if title in ("Arguments", "Parameters") else title].append(argument)
    return groups


def _row(argument: Argument) -> str:
    default = argument.field_info.default
    if argument.required:
        shown = "required"
    elif default in (None, False, (), [], {}, "", argument.field_info.empty) and type(default) not in (int, float):
        shown = ""
    else:
        shown = f"`{', '.join(map(str, default)) if isinstance(default, tuple | list) else default}`"
    meaning = " ".join((argument.parameter.help or "").split())
    if choices := argument.get_choices():
        meaning += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in (f"`{argument.name}`", shown, meaning)) + " |\n"


def _table(arguments) -> str:
    body = "".join(map(_row, arguments))
    return "| Setting | Default | Meaning |\n|---|---|---|\n" + body if body else ""


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
