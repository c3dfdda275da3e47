"""Prints the reference of the command line as Markdown, from the --help of the command that it is given."""

import re
import subprocess
import sys
import textwrap

WIDTH = 88


def help_of(*command: str) -> str:
    return subprocess.run([*command, "--help"], capture_output=True, text=True, check=True).stdout


def command_names(overview: str) -> list[str]:
    listing = re.split(r"(?i)\nsubcommands:\n", overview)[1].split("\n\n")[0]
    return re.findall(r"^  (\w\S*)", listing, re.MULTILINE)


def section(title: str, text: str) -> str:
    def wrapped(line: str) -> str:
        columns = re.match(r"  (?:.* {2}|)", line)
        return textwrap.fill(line, WIDTH, subsequent_indent=" " * (columns.end() if columns else 0))

    lines = map(wrapped, re.sub(r"\n{3,}", "\n\n", text.strip()).splitlines())
    return "\n".join([title, "", "```text", *lines, "```", ""])


def main() -> None:
    planish = sys.argv[1]
    overview = help_of(planish)
    print(section("# Command line", overview))
    for name in command_names(overview):
        print(section(f"## planish {name}", help_of(planish, name)))


if __name__ == "__main__":
    main()
