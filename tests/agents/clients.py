"""The manual's lines for coding agents, as a set of clients for `make clients`."""

import re
from pathlib import Path

from runner import Client, main

MANUAL = (Path(__file__).resolve().parents[2] / "docs/drop-in.md").read_text()
LINES = re.search(r"## Coding agents.*?```sh\n(.*?)\n```", MANUAL, re.DOTALL)[1].split("\n\n")
OFFLINE = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "npm_config_offline": "true",
}


def typed(program, first, second):
    """The manual's line for a program, with what makes it take each of two turns and exit."""
    [line] = [line for line in LINES if re.search(rf"(^| ){program}( |$)", line)]

    def commands(cell):
        cell.env |= OFFLINE | {"MODEL": "my-model", "KEY": "unused"}
        start = line.replace("http://127.0.0.1:3300", cell.url)
        turns = zip((first, second), cell.prompts, strict=True)
        return [["sh", "-c", f'{start} {words} "$0"', prompt] for words, prompt in turns]

    return commands


CODEX = "-c sandbox_mode=workspace-write -c features.plugins=false exec --skip-git-repo-check"
CLAUDE = "--permission-mode acceptEdits --print"
CLIENTS = {
    "codex": Client(
        "responses",
        typed("codex", CODEX, f"{CODEX} resume --last"),
        lambda path, note: [("exec_command", {"cmd": f"echo {note} > note.txt"})],
    ),
    "claude-code": Client(
        "anthropic",
        typed("claude", CLAUDE, f"{CLAUDE} --continue"),
        lambda path, note: [("Write", {"file_path": str(path), "content": note})],
    ),
    "opencode": Client(
        "chat",
        typed("opencode", "run", "run --continue"),
        lambda path, note: [("write", {"filePath": str(path), "content": note})],
    ),
}

if __name__ == "__main__":
    main(CLIENTS)
