"""Real PostgreSQL and S3 servers on loopback."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import psycopg
import pytest

from tests.doubles import eventually


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed; see `make tools`")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Postgres:
    def __init__(self):
        self._control, self._port = Path(program("pg_ctl")).resolve(), free_port()
        self._folder = Path(tempfile.mkdtemp(prefix="onbrief-postgres-"))
        self._folder.chmod(0o777)
        self._ctl("initdb", "-o", "--username=postgres --auth=trust --encoding=UTF8 --no-sync")

    def start(self):
        options = f"-p {self._port} -h 127.0.0.1 -k '' -c fsync=off"
        self._ctl("start", "-o", options, "-l", self._folder / "log")

    def stop(self):
        self._ctl("stop", "--mode=immediate")

    def remove(self):
        with suppress(subprocess.CalledProcessError):
            self.stop()
        shutil.rmtree(self._folder)

    def new_database(self):
        server, name = f"postgresql://postgres@127.0.0.1:{self._port}", f"d{secrets.token_hex(4)}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def _ctl(self, *arguments):
        command = [self._control, "-D", self._folder / "data", *arguments]
        if os.geteuid() == 0:
            # It refuses to run as root, and another user may not be let into the checkout.
            reading = "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"
            command = [
                "setpriv",
                "--reuid=65534",
                "--regid=65534",
                "--clear-groups",
                *reading,
                *command,
            ]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=self._folder)


@contextmanager
def s3_server(folder):
    """Yields the variables that lead to it. It has one bucket, `ads`."""
    ports = {name: free_port() for name in ("master", "volume", "filer", "s3")}
    flags = [f"-{name}.port={port}" for name, port in ports.items()]
    flags += [f"-{name}.port.grpc={free_port()}" for name in ports]
    command = [program("weed"), "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", *flags]
    command += [f"-dir={folder}", "-master.volumeSizeLimitMB=16", "-master.telemetry=false"]
    command += ["-s3.port.iceberg=0"]
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
    bucket = Request(f"http://127.0.0.1:{ports['filer']}/buckets/ads/", method="POST")

    def is_ready():
        with suppress(OSError):
            socket.create_connection(("127.0.0.1", ports["s3"])).close()
            return build_opener(ProxyHandler({})).open(bucket)

    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), **keys}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=environment, cwd=folder, **quiet) as server:
        try:
            assert eventually(is_ready, 60)
            yield keys | {
                "AWS_ENDPOINT": f"http://127.0.0.1:{ports['s3']}",
                "AWS_ALLOW_HTTP": "true",
            }
        finally:
            server.kill()
