import glob
import os
import shutil
import socket
import subprocess
import tempfile

import hypothesis
import optuna
import pytest

from support import FRONT_ENDS

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")  # inherited by the test workers, which already fill the cores
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each subprocess compiles the package anew
os.environ["MPLBACKEND"] = "agg"
optuna.logging.set_verbosity(optuna.logging.ERROR)
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(params=FRONT_ENDS)
def front_end(request):
    return FRONT_ENDS[request.param]


@pytest.fixture(scope="session")
def postgres():
    """The URL of a PostgreSQL server on loopback, which lives as long as the test session."""
    initdb = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    if initdb is None:
        if os.environ.get("ZO_REQUIRE_POSTGRES"):
            pytest.fail("PostgreSQL is required here, but initdb was not found.")
        pytest.skip("PostgreSQL is not installed (no initdb).")
    user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None  # the server refuses to run as root
    with tempfile.TemporaryDirectory() as folder, socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
        free.close()
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [os.path.join(os.path.dirname(initdb), program), "-D", f"{folder}/data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        run("initdb", "-U", "zo", "-A", "trust", "-E", "UTF8", "--no-sync")
        run("pg_ctl", "-w", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {folder} -c fsync=off", "start")
        yield f"postgresql+psycopg://zo@127.0.0.1:{port}/postgres"
        run("pg_ctl", "-m", "immediate", "stop")


@pytest.fixture(params=["memory", "sqlite", "journal", "postgres"])
def open_storage(request, tmp_path):
    """Returns a function that opens one and the same storage anew."""
    if request.param == "memory":
        storage = optuna.storages.InMemoryStorage()
        return lambda: storage
    if request.param == "journal":
        path = str(tmp_path / "journal.log")
        return lambda: optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(path))
    url = f"sqlite:///{tmp_path}/study.db" if request.param == "sqlite" else request.getfixturevalue("postgres")
    return lambda: url
