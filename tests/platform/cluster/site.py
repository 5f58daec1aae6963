"""A site on one machine: Ray nodes in namespaces of their own, with PostgreSQL and an S3 server on their network.

A node has its own address, host name, /tmp and /dev/shm, and no route beyond the site. It shares only the installed
code with the others, as containers share an image.
"""

import os
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import psycopg

from tests.s3 import S3Server
from urbanloc.storage import embedded, programs, supervisor

REPOSITORY = Path(__file__).parents[3]
NAMES = ("head", "north", "south")


def can_make_namespaces():
    return bool(shutil.which("ip")) and not subprocess.run(["unshare", "-nmu", "true"], capture_output=True).returncode


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


def wait_for(condition, what, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"Waited in vain for {what}."
        time.sleep(0.02)
    return found


class Postgres:
    def __init__(self, folder, host):
        folder.mkdir()
        self._folder, self._host = folder, host
        self._programs = programs.installed("postgis", embedded.PACKAGES) / "bin"
        self._account = supervisor.Account(folder / "data", os.open(folder, os.O_RDONLY))
        supervisor.create_data(folder, self._programs, self._account)
        with (folder / "data/pg_hba.conf").open("a") as rules:
            rules.write("host all all samenet scram-sha-256\n")
        self.url = f"postgresql://{supervisor.OWNER}:{(folder / 'password').read_text()}@{host}/postgres"

    def start(self):
        data, options = self._account.lend(self._folder / "data"), ["--log_min_messages=panic", "-k", ""]
        self._process = self._account.start(self._programs / "postgres", f"-D{data}", "-h", self._host, *options)
        wait_for(self._answers, "PostgreSQL")

    def stop(self):
        """As in a crash, with no checkpoint."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def _answers(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.url):
            return True


class Node:
    def __init__(self, site, name, address):
        self.name, self.address, self._site = name, address, site
        self.disk = site.folder / name
        """What the node sees as /tmp."""
        self._namespace, self._link = f"{site.bridge}-{name}", f"{site.bridge}{name[0]}"
        self.disk.mkdir()
        ip(f"netns add {self._namespace}")
        ip(f"link add {self._link} master {site.bridge} type veth peer name eth0 netns {self._namespace}")
        for command in (f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up"):
            ip(f"-n {self._namespace} {command}")

    def start(self, code=REPOSITORY, options=("--cpus", "1"), **variables):
        ip(f"link set {self._link} up")
        image = {Path(sys.prefix), Path(sys.base_prefix), REPOSITORY, code}
        script = [f"hostname {self.name}", "mount -t tmpfs tmpfs /dev/shm"]
        for path in sorted(path for path in image if path.is_relative_to("/tmp")):
            (mounted := self.disk / path.relative_to("/tmp")).mkdir(parents=True, exist_ok=True)
            script.append(shlex.join(["mount", "--bind", str(path), str(mounted)]))
        script += [shlex.join(["mount", "--rbind", str(self.disk), "/tmp"]), "cd /", 'exec "$@"']
        role = ["head", "--host", self.address] if self.name == "head" else ["join", self._site.head_address]
        launcher = ["ip", "netns", "exec", self._namespace, "unshare", "-mu", "sh", "-ec", "; ".join(script), "sh"]
        self._environment = self._site.environment | {"PYTHONPATH": str(code)} | variables
        self._process, self.log = self._spawn(launcher, "cluster", *role, *options)

    def wait_until_ready(self):
        wait_for(lambda: "is ready" in self.log.read_text() or self._process.poll(), f"the node {self.name}")
        assert self._process.poll() is None, self.log.read_text()

    def wait_until_it_fails(self):
        assert self._process.wait(100) == 1
        assert "raylet" not in [process.name() for process in self._processes()]

    def begin(self, *arguments, module="urbanloc"):
        """Start `urbanloc` on this node. Returns the process and its log."""
        return self._spawn(["nsenter", "-n", "-m", "-u", "-t", str(self._process.pid)], *arguments, module=module)

    def run(self, *arguments, code=0, module="urbanloc"):
        process, log = self.begin(*arguments, module=module)
        assert process.wait(600) == code, log.read_text()
        return log.read_text()

    def kill_workers(self):
        workers = [process for process in self._processes() if process.cmdline()[0].startswith("ray::Worker")]
        assert workers
        for process in workers:
            process.kill()

    def kill(self):
        """As in a power cut: its peers are told nothing."""
        ip(f"link set {self._link} down")
        while processes := self._processes():
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()

    def remove(self):
        self.kill()
        ip(f"netns delete {self._namespace}")

    def _processes(self):
        pids = {int(pid) for pid in subprocess.check_output(["ip", "netns", "pids", self._namespace]).split()}
        return [process for process in psutil.process_iter() if process.pid in pids]

    def _spawn(self, launcher, *arguments, module="urbanloc"):
        log = self._site.folder / f"{self.name}-{secrets.token_hex(4)}.log"
        command = [*launcher, sys.executable, "-m", module, *map(str, arguments)]
        with log.open("w") as output:
            return subprocess.Popen(command, env=self._environment, stdout=output, stderr=output), log


class Site:
    def __init__(self, folder, stack, has_stores, starts):
        self.folder, self.bridge = folder, f"ul{secrets.token_hex(3)}"
        network = f"198.19.{secrets.randbelow(256)}"  # Reserved for tests.
        ip(f"link add {self.bridge} up address 02:00:00:00:00:01 type bridge")
        stack.callback(ip, f"link delete {self.bridge}")
        ip(f"address add {network}.1/24 dev {self.bridge}")
        self.head_address = f"{network}.2:6379"
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "TMPDIR"))}
        self.environment = inherited
        self.environment |= {"URBANLOC_HOME": "/tmp/home", "RAY_ADDRESS": self.head_address}
        self.environment |= {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
        # Ray takes a minute by default to call a silent node dead.
        self.environment |= {"RAY_health_check_period_ms": "200", "RAY_health_check_timeout_ms": "1500"}
        self.environment |= {"RAY_health_check_failure_threshold": "3", "RAY_health_check_initial_delay_ms": "1000"}
        self.store = None
        if has_stores:
            self.store = S3Server(folder / "s3", f"{network}.1")
            self.store.start(wait=False)
            stack.callback(self.store.stop)
            self.postgres = Postgres(folder / "postgres", f"{network}.1")
            self.postgres.start()
            stack.callback(self.postgres.stop)
            self.environment |= self.store.environment
            self.environment |= {"URBANLOC_DATABASE_URL": self.postgres.url, "URBANLOC_STORE": "s3://urbanloc/blobs"}
        self.nodes = {}
        for number, name in enumerate(starts or NAMES, 2):
            self.nodes[name] = Node(self, name, f"{network}.{number}")
            stack.callback(self.nodes[name].remove)
        self.head = self.nodes["head"]
        for name, node in self.nodes.items():
            node.start(**starts.get(name, {}))

    def wait_until_ready(self):
        for node in self.nodes.values():
            node.wait_until_ready()
        if self.store:
            self.store.wait()

    def query(self, statement, *parameters):
        with psycopg.connect(self.postgres.url, options="-c search_path=urbanloc,public") as connection:
            return connection.execute(statement, parameters).fetchall()


@contextmanager
def running_site(folder, has_stores=True, **starts):
    """Starts three nodes, or those named in `starts` with the arguments for their `start`, without waiting."""
    with ExitStack() as stack:
        yield Site(folder, stack, has_stores, starts)
