"""A real, empty PostgreSQL on loopback, for live tests and benchmarks. `.ci/servers` installs it."""

import os
import pwd
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tests.live.servers import ROOT, free_port, installed


@contextmanager
def postgres_server():
    """Yield a connection URL. The server and its data are gone afterwards."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as log:
        programs, account = _programs_and_account(Path(scratch))
        data, port = Path(scratch, "data"), free_port()
        options = {"cwd": scratch, "stdout": log, "stderr": log, **account}
        initdb = [programs / "initdb", "-D", data, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "-N"]
        if subprocess.run(initdb, **options).returncode:
            raise _failure("initdb", log)
        server = subprocess.Popen(
            [programs / "postgres", "-D", data, "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"], **options
        )
        try:
            url, deadline = f"postgresql://postgres@127.0.0.1:{port}/postgres", time.monotonic() + 60
            while not _accepts(url):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise _failure("postgres", log)
                time.sleep(0.1)
            yield url
        finally:
            server.send_signal(signal.SIGINT)  # a fast shutdown, which ends open sessions
            server.wait()


def _programs_and_account(scratch):
    """PostgreSQL refuses root, so root runs it as `nobody`, from a clone outside root's private home."""
    prefix = installed(ROOT / "postgres")
    if os.geteuid() != 0:
        return prefix / "bin", {}
    nobody = pwd.getpwnam("nobody")
    # A plain copy will not do: the programs have their prefix compiled in, and a clone rewrites it.
    clone = ["micromamba", "create", "--yes", "--quiet", "--offline", "--clone", prefix, "--prefix", scratch / "clone"]
    subprocess.run(clone, check=True)
    os.chown(scratch, nobody.pw_uid, nobody.pw_gid)
    return scratch / "clone/bin", {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _accepts(url):
    try:
        psycopg.connect(url, connect_timeout=5).close()
    except psycopg.OperationalError:
        return False
    return True


def _failure(program, log):
    log.seek(0)
    return RuntimeError(f"{program} did not start:\n{log.read().decode(errors='replace')[-2000:]}")
