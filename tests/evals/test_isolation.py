"""What only a fresh process can show: what is imported, and that nothing is sent anywhere."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

# Stops and reports every attempt to reach a host, before it is made.
NO_NETWORK = """
import os, sys

def refuse(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.connect", "socket.sendto"):
        os.write(2, f"NETWORK {event} {arguments}".encode())
        raise OSError("no network")

sys.addaudithook(refuse)
"""


def python(code, folder, **variables):
    inherited = {name: value for name, value in os.environ.items() if not name.endswith(("_API_KEY", "_OPT_OUT"))}
    command = [sys.executable, "-c", NO_NETWORK + code]
    done = subprocess.run(command, cwd=folder, env=inherited | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "NETWORK" not in done.stderr
    return done.stdout


def test_the_package_loads_no_heavy_extra_and_evals_names_the_one_that_it_needs(tmp_path):
    code = """
import lg_compact.cli, lg_compact.evals
print(sorted({"transformers", "deepeval"} & sys.modules.keys()))
sys.modules["deepeval"] = None
try:
    from lg_compact.evals import metrics_for
except ImportError as error:
    print(*error.__notes__, os.environ["DEEPEVAL_TELEMETRY_OPT_OUT"])
"""
    assert python(code, tmp_path).splitlines() == [
        "[]",
        "metrics_for needs deepeval. Install it with: pip install deepeval 1",
    ]


def test_deepeval_test_run_passes_with_no_key_and_no_connection(tmp_path):
    shutil.copy(Path(__file__).with_name("test_suite.py"), tmp_path)
    code = """
from deepeval.cli.main import app
app(["test", "run", "test_suite.py", "--color", "no", "-p", "no:langsmith_plugin"])
"""
    report = python(code, tmp_path, DEEPEVAL_TELEMETRY_OPT_OUT="1", COLUMNS="200")
    assert "7 passed" in report
    assert "Fact recall after consolidation" in report
