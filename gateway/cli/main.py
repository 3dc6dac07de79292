"""The `gateway` command."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

from gateway.errors import ConfigError, StoreError
from gateway.version import __version__


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("gateway", description="A streaming tool-calling gateway.")
    parser.add_argument("--version", action="version", version=f"gateway {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    setup = argparse.ArgumentParser(add_help=False)
    setup.add_argument("--host", help="default 127.0.0.1; any other needs GATEWAY_API_KEY")
    setup.add_argument("--port", type=int, help="default 3300")
    setup.add_argument("--config", help="default gateway.toml, if there is one")
    setup.add_argument(
        "--tools", nargs="+", action="extend", metavar="FILE_OR_MODULE", help="your @tool functions"
    )
    setup.add_argument(
        "--store", metavar="WHERE", help="a SQLite path, memory, postgresql://... or redis://..."
    )
    setup.add_argument(
        "--workers", type=int, metavar="N", help="more than one needs Postgres or Redis"
    )
    setup.add_argument(
        "--demo",
        action="store_true",
        default=None,
        help="a scripted model; needs no key or network",
    )
    serve = commands.add_parser("serve", parents=[setup], help="run the gateway")
    serve.add_argument(
        "--reload", action="store_true", help="restart when tools, hooks or the config are saved"
    )
    commands.add_parser("doctor", parents=[setup], help="check the set-up, and say what to fix")

    chat = commands.add_parser("chat", help="talk to a running gateway")
    chat.add_argument("message", nargs="*", help="leave it out for a conversation")
    chat.add_argument("--url", help="default GATEWAY_URL, or http://127.0.0.1:3300")
    chat.add_argument("--model", help="default the gateway's")
    return parser


def _gateway_options(flags: argparse.Namespace) -> dict[str, Any]:
    names = ("host", "port", "config", "store", "workers", "demo")
    options = {name: value for name in names if (value := getattr(flags, name)) is not None}
    if Path("gateway.toml").is_file():
        options.setdefault("config", "gateway.toml")
    if flags.tools:
        options["tool_settings"] = {"modules": flags.tools}
    return options


def main() -> int:
    flags = _parser().parse_args()
    try:
        if flags.command == "chat":
            from gateway.cli.chat import chat

            url = flags.url or os.environ.get("GATEWAY_URL") or "http://127.0.0.1:3300"
            key = os.environ.get("GATEWAY_API_KEY")
            message = " ".join(flags.message) if flags.message else None
            return chat(message, url=url, api_key=key, model=flags.model)
        if flags.command == "doctor":
            from gateway.cli.doctor import doctor

            return doctor(_gateway_options(flags))
        from gateway.cli.reload import serve_reloading
        from gateway.cli.serve import serve

        (serve_reloading if flags.reload else serve)(_gateway_options(flags))
    except (ConfigError, StoreError) as error:
        print(f"gateway: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0
