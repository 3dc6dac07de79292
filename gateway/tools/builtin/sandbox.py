"""The bubblewrap sandbox that shell commands run in."""

import shutil
import subprocess

from gateway.config.tool_settings import ShellSettings
from gateway.errors import ConfigError

FOLDER = "/workspace"
_MAX_PROCESSES = 256
# Not all of /usr or /etc: applications, and their keys, live in /usr/src and /usr/local/etc.
_SYSTEM = [
    *(
        f"{prefix}/{name}"
        for prefix in ("", "/usr", "/usr/local")
        for name in ("bin", "sbin", "lib", "lib64", "libexec", "share")
    ),
    "/etc/alternatives",
    "/etc/ld.so.cache",
]
_WAY_OUT = (
    "Install bubblewrap 0.8 or later and allow user namespaces, or set tools.shell.sandbox = false "
    "to run commands with all the gateway's rights."
)


def sandbox_command(settings: ShellSettings) -> list[str]:
    """What to put before a command. It is tried once, so that a fault shows at start-up."""
    bwrap = shutil.which("bwrap")
    if bwrap is None:
        raise ConfigError(f"run_shell_command needs a sandbox, and bwrap was not found. {_WAY_OUT}")
    scratch = ["--size", str(settings.max_memory_mb * 2**20), "--tmpfs"]
    command = [
        bwrap,
        *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
        *("--die-with-parent", "--new-session", "--hostname", "sandbox"),
        *(word for path in _SYSTEM for word in ("--ro-bind-try", path, path)),
        *("--proc", "/proc", "--dev", "/dev", *scratch, "/tmp", *scratch, "/dev/shm"),
        *(["--bind", settings.folder] if settings.folder else scratch),
        FOLDER,
        *("--remount-ro", "/proc", "--remount-ro", "/dev", "--remount-ro", "/"),
        *("--chdir", FOLDER, "--setenv", "HOME", FOLDER),
        *("prlimit", f"--nproc={_MAX_PROCESSES}"),
    ]
    trial = subprocess.run([*command, "true"], env={}, capture_output=True, text=True)
    if trial.returncode:
        cause = trial.stderr.strip()
        raise ConfigError(f"The sandbox for run_shell_command does not start ({cause}). {_WAY_OUT}")
    return command
