"""Writes docs/settings.md from the commands themselves. Run `python -m docs.settings_page` after changing a flag."""

from collections import defaultdict
from pathlib import Path

from cyclopts import Argument

from ufaformer import cli

PAGE = Path(__file__).with_name("settings.md")

INTRODUCTION = """\
# Settings

<!-- Written by `python -m docs.settings_page`. Edit the code's docstrings, or that script. -->

Every setting below can be given in three ways. The first that is present wins, and replaces a whole list or table.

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

Give passwords as variables or in the file, because other users of a host can read flags. They are never printed.

Exit statuses: 0 for success, 1 for an error, 2 for a flag or value that cannot be parsed, and 130 after Ctrl-C.
"""


def render() -> str:
    app = cli.build()
    arguments = {name: _shown(app[name].assemble_argument_collection(parse_docstring=True)) for name in cli.COMMANDS}
    # A group of settings that several commands share is listed once.
    users = defaultdict(list)
    for name, each in arguments.items():
        for group in _groups(each).items():
            users[group].append(name)
    shared = {group: names for group, names in users.items() if len(names) > 1 and group[0]}

    everywhere = _shown(app.meta.assemble_argument_collection(parse_docstring=True))
    sections = [INTRODUCTION, "## Every command\n", _table(map(_row, everywhere))]
    for name, each in arguments.items():
        groups = _groups(each).items()
        links = ", ".join(f"[{title}](#{title.lower()}-settings)" for title, rows in groups if (title, rows) in shared)
        sections += [
            f"## ufaformer {name}\n",
            cli.COMMANDS[name][1] + (f" It also takes: {links}.\n" if links else "\n"),
        ]
        sections.append(_table(row for group in groups if group not in shared for row in group[1]))
    for title, rows in shared:
        sections += [f"## {title} settings\n", _table(rows)]
    return "\n".join(sections)


def _shown(arguments) -> list[Argument]:
    return [argument for argument in arguments if argument.show and argument.name != "--help"]


def _groups(arguments: list[Argument]) -> dict[str, tuple[str, ...]]:
    groups = defaultdict(tuple)
    for argument in arguments:
        title = argument.parameter.group[0].name
        groups["" if title in ("Arguments", "Parameters") else title] += (_row(argument),)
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


def _table(rows) -> str:
    body = "".join(rows)
    return "| Setting | Default | Meaning |\n|---|---|---|\n" + body if body else ""


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
