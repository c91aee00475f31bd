"""A rehearsal reaches no service, even through native code. Each server here is one that the test starts."""

import json
import select
import socket
import sqlite3
import struct
import subprocess
import sys
import tempfile
import threading
from contextlib import closing, suppress
from textwrap import dedent

import pytest
from scripts import CHECKED, FREEZE, MODEL

DELETE = """
for host, port in {addresses!r}:
    database = psycopg2.connect(host=host, port=port, dbname="lab", user="me", sslmode="disable", gssencmode="disable")
    database.cursor().execute("DELETE FROM metrics")
    database.commit()
"""
# An import statement of the project's own would get a stand-in.
AS_A_LIBRARY_IMPORTS = 'import importlib\npsycopg2 = importlib.import_module("psycopg2")\n'


def message(kind, body):
    return kind + struct.pack("!i", len(body) + 4) + body


class Postgres:
    """Speaks enough of the protocol for libpq to commit, on a Unix socket and on loopback."""

    def __init__(self, folder):
        self.heard = []
        self.listeners = [socket.create_server(f"{folder}/.s.PGSQL.5432", family=socket.AF_UNIX)]
        self.listeners.append(socket.create_server(("127.0.0.1", 0)))
        self.addresses = [(folder, 5432), self.listeners[1].getsockname()]
        self.is_open = True
        self.thread = threading.Thread(target=self.serve)
        self.thread.start()

    def serve(self):
        while self.is_open:
            for listener in select.select(self.listeners, [], [], 0.05)[0]:
                self.heard.append("a connection")
                threading.Thread(target=self.answer, args=(listener.accept()[0],), daemon=True).start()

    def answer(self, connection):
        with connection, connection.makefile("rb") as stream, suppress(OSError):

            def body():
                return stream.read(struct.unpack("!i", stream.read(4))[0] - 4)

            body()
            settings = message(b"S", b"client_encoding\0UTF8\0") + message(b"S", b"DateStyle\0ISO\0")
            connection.sendall(message(b"R", bytes(4)) + settings + message(b"Z", b"I"))
            while stream.read(1) == b"Q":
                self.heard.append(body()[:-1].decode())
                connection.sendall(message(b"C", b"OK\0") + message(b"Z", b"I"))

    def close(self):
        self.is_open = False
        self.thread.join()
        for listener in self.listeners:
            listener.close()


@pytest.fixture
def short_folder():
    """The path of a Unix socket holds about 100 bytes."""
    with tempfile.TemporaryDirectory() as folder:
        yield folder


@pytest.fixture
def postgres(short_folder):
    with closing(Postgres(short_folder)) as server:
        yield server


def run_filtered(before, after):
    """What `after` prints under the seccomp filter alone."""
    install = "from freezelint.worker.sandbox import seccomp\nif not seccomp.install_filter(libc): sys.exit(77)\n"
    start = "import ctypes, socket, sys\nlibc = ctypes.CDLL(None, use_errno=True)\n"
    program = start + dedent(before) + "\n" + install + dedent(after)
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    if done.returncode == 77:
        pytest.skip("this system has no seccomp")
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def verdicts_under(project, confinement):
    words = ("check", "train.py", "--python", sys.executable, "--output-format", "json")
    done = project.command(*words, env={"FREEZELINT_CONFINE": confinement})
    assert done.returncode == 1, done.stdout + done.stderr
    return {site["pattern"]: site["verdict"] for site in json.loads(done.stdout)["sites"]}


def test_a_plain_run_commits(postgres):
    subprocess.run([sys.executable, "-c", "import psycopg2" + DELETE.format(addresses=postgres.addresses)], check=True)
    assert postgres.heard.count("DELETE FROM metrics") == postgres.heard.count("COMMIT") == 2


@pytest.mark.parametrize("confinement", ["", "landlock"], ids=["default", "no namespaces"])
def test_the_real_client_reaches_no_server(project, postgres, confinement):
    run_filtered("", "")
    # The model gets its head only from the real client, so a stand-in cannot pass this test.
    head = 'model.add_module(psycopg2.paramstyle.replace("pyformat", "haed"), nn.Linear(2, 2))\n'
    freeze = FREEZE.replace('"haed"', '"haed", "nekc"')
    project.write("train.py", AS_A_LIBRARY_IMPORTS, DELETE.format(addresses=postgres.addresses), MODEL, head, freeze)
    assert verdicts_under(project, confinement) == {"encoder": "matched", "haed": "matched", "nekc": "dead"}
    assert postgres.heard == []


def test_a_script_that_gives_up_without_its_database_gets_its_verdict(project, postgres):
    host, port = postgres.addresses[0]
    connect = f"""
    import psycopg2, sys
    try:
        database = psycopg2.connect(host={host!r}, port={port})
    except psycopg2.OperationalError:
        sys.exit("no database")
    """
    assert project.check_script(connect, MODEL, FREEZE).verdicts == CHECKED
    assert postgres.heard == []


def test_without_the_system_s_layers_clients_are_inert(project, postgres):
    with closing(sqlite3.connect("runs.db")) as database:
        database.executescript("CREATE TABLE metrics (loss); INSERT INTO metrics VALUES (1)")
    before = (project.root / "runs.db").read_bytes()
    in_files = """
    import sqlite3
    sqlite3.connect("runs.db").executescript("DELETE FROM metrics")
    sqlite3.connect("file:runs.db", uri=True).executescript("DELETE FROM metrics")
    sqlite3.connect(":memory:").executescript("ATTACH 'runs.db' AS runs; DELETE FROM runs.metrics")
    sqlite3.connect(":memory:").execute("VACUUM INTO 'copy.db'")
    """
    delete = DELETE.format(addresses=postgres.addresses)
    project.write("train.py", "import psycopg2\n", delete, AS_A_LIBRARY_IMPORTS, delete, in_files, MODEL, FREEZE)
    assert verdicts_under(project, "none") == CHECKED
    assert postgres.heard == []
    assert (project.root / "runs.db").read_bytes() == before
    assert not (project.root / "copy.db").exists()


def test_a_project_s_module_may_have_a_client_s_name(project):
    project.write("pulsar.py", MODEL)
    assert project.check_script("from pulsar import model\n", FREEZE).verdicts == CHECKED


def test_the_filter_holds_for_earlier_threads_and_for_children():
    before = """
    import subprocess
    from concurrent.futures import ThreadPoolExecutor
    thread = ThreadPoolExecutor(1)
    print(thread.submit(libc.socket, socket.AF_UNIX, socket.SOCK_STREAM, 0).result() >= 0)
    """
    after = """
    print(thread.submit(libc.socket, socket.AF_UNIX, socket.SOCK_STREAM, 0).result())
    child = "import ctypes; print(ctypes.CDLL(None).socket(2, 1, 0))"
    print(subprocess.check_output([sys.executable, "-c", child], text=True))
    """
    assert run_filtered(before, after) == ["True", "-1", "-1"]


def test_the_filter_leaves_only_stream_pairs():
    after = """
    import errno
    def outcome(result):
        return "allowed" if result >= 0 else errno.errorcode[ctypes.get_errno()]
    pair = (ctypes.c_int * 2)()
    print(outcome(libc.socketpair(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_CLOEXEC, 0, pair)))
    print(outcome(libc.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM, 0, pair)))
    io_uring_setup, x32_getpid = 425, 0x40000000 + 39
    print(outcome(libc.syscall(io_uring_setup, 1, ctypes.create_string_buffer(120))))
    print(outcome(libc.syscall(x32_getpid)))
    """
    assert run_filtered("", after) == ["allowed", "EACCES", "EACCES", "EACCES"]
