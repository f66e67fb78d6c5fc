"""Stands in for images and a container runtime: this machine's programs, under bubblewrap."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from huggingface_hub.constants import HF_HUB_CACHE

from onbrief.services.generator.triton.local_server import _link_backends, _package_folder

ROOT = Path(__file__).parents[2]
POSTGRES = """
[ -f "$PGDATA/PG_VERSION" ] || {
    echo "$POSTGRES_PASSWORD" > /tmp/password
    initdb --username=postgres --pwfile=/tmp/password --auth=scram-sha-256 --encoding=UTF8
    echo "host all all all scram-sha-256" >> "$PGDATA/pg_hba.conf"
}
exec postgres -c listen_addresses='*' -k /var/run/postgresql
"""


class Images:
    def __init__(self, folder):
        self._folder = folder / "image"
        wheel = _package_folder("pytriton") / "tritonserver"
        _link_backends(wheel, self._folder)
        shim = self._folder / "tritonserver"
        server = f"{wheel}/bin/tritonserver --backend-directory=/opt/image/backends"
        shim.write_text(f'#!/bin/sh\nexec {server} "$@"\n')
        shim.chmod(0o755)
        users = "".join(f"u{uid}:x:{uid}:{uid}::/tmp:/bin/sh\n" for uid in (999, 10001))
        (self._folder / "passwd").write_text(users)
        self._tools = Path(shutil.which("initdb")).resolve().parents[1]

    def start(self, sandbox, container, user, environment, mounts, log):
        """In the pod's network, as the pod's user, on a root that cannot be written to."""
        command = container.get("command") or ["sh", "-ec", POSTGRES]
        shared = {"/usr", "/bin", "/lib", "/lib64", "/sys", "/etc/ssl", "/etc/ld.so.cache"}
        shared |= {sys.base_prefix, sys.prefix, str(ROOT), str(self._tools)}
        bound = {path: path for path in sorted(shared) if Path(path).exists()} | {
            "/opt/image": self._folder,
            "/opt/models": HF_HUB_CACHE,
            "/opt/onbrief/triton": ROOT / "deploy/triton",
            "/etc/passwd": self._folder / "passwd",
        }
        arguments = ["--dev", "/dev", "--proc", "/proc"]
        for flag, paths in (("--ro-bind", bound), ("--bind", mounts)):
            for inside, outside in paths.items():
                for parent in reversed(Path(inside).parents[:-1]):
                    arguments += ["--perms", "0755", "--dir", parent]
                arguments += [flag, outside, inside]
        own = {
            "PATH": f"{Path(sys.executable).parent}:/opt/image:{self._tools}/bin:/usr/bin",
            "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"),
            "HF_HUB_CACHE": "/opt/models",
            "HF_HUB_OFFLINE": "1",
        }
        return subprocess.Popen(
            [
                *(shutil.which("nsenter"), f"--net=/proc/{sandbox}/ns/net", shutil.which("bwrap")),
                *("--unshare-pid", "--as-pid-1", "--cap-add", "ALL", *arguments),
                *("--remount-ro", "/", "--chdir", "/"),
                *("setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"),
                *("--no-new-privs", *command, *container.get("args", ())),
            ],
            env=own | environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )


def writable(folder):
    folder.mkdir(parents=True, exist_ok=True)
    os.chmod(folder, 0o777)  # noqa: PTH101
    return folder
