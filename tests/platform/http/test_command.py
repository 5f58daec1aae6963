"""`urbanloc serve` itself, with its own Ray."""

import ipaddress
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from urbanloc.demo.geodata import HEIGHTS
from urbanloc.errors import SetupError

TOKEN = "the-token-of-this-server"


def test_a_taken_port_is_named(cli):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        assert f"Port {port} of 127.0.0.1 is taken" in cli("serve", "--port", port, code=1).stderr


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # From importing Ray Serve.
def test_more_gpus_than_there_are_is_an_error_and_no_wait(workspace):
    with pytest.raises(SetupError, match="need 99 GPUs"), workspace.serve(port=0, replicas=99, gpus=1):
        pass


def replicas_of(server):
    found = []
    for process in server.children(recursive=True):
        with suppress(psutil.Error):
            found += [process] * ("ServeReplica" in " ".join(process.cmdline()))
    return found


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_it_serves_on_loopback_alone_outlives_a_replica_and_stops_cleanly(alone, flight, tmp_path):
    city, raised = alone.region("city"), alone.region("raised")
    city.ingest_buildings(flight.buildings, heights=HEIGHTS)
    raised.ingest_buildings(flight.buildings, heights=HEIGHTS, height_offset=4)
    strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=bind,connect,sendto,sendmsg,sendmmsg"]
    command = [*strace, "-s", "0", "-o", tmp_path / "calls", sys.executable, "-m", "urbanloc", "serve", "--port", "0"]
    with (tmp_path / "log").open("w") as log:
        environment = os.environ | {"URBANLOC_API_TOKEN": TOKEN, "URBANLOC_CPUS": "2", "URBANLOC_HOME": str(alone.home)}
        tracer = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True, env=environment)
    url = tracer.stdout.readline().strip()
    assert url.startswith("http://127.0.0.1:"), (tmp_path / "log").read_text()
    (server,) = psutil.Process(tracer.pid).children()
    try:
        headers = {"Authorization": f"Bearer {TOKEN}"}
        with httpx.Client(base_url=url, headers=headers, timeout=200, trust_env=False) as client:
            assert client.get("/healthz").status_code == 200
            heights = [flight.send(client, each).json()["alt"] for each in (city, raised, city)]
            assert heights == pytest.approx([flight.truth["alt"] + offset for offset in (0, 4, 0)], abs=0.5)
            assert flight.send(client, city, method="guess").json()["detail"].startswith("There is no method")
            (replica,) = replicas_of(server)
            replica.kill()
            while (reply := flight.send(client, city, accuracy_m=50_000)).status_code == 503:
                time.sleep(0.2)
            assert reply.json()["status"] == "refused"
            job = alone.jobs.submit(city.refresh)
            assert alone.jobs.wait(job.id).status == "succeeded"
            families = {family.name: family for family in text_string_to_metric_families(client.get("/metrics").text)}
            refreshes = families["urbanloc_last_successful_refresh_timestamp_seconds"].samples
            (refreshed,) = (each.value for each in refreshes if each.labels == {"region": city.name})
            assert job.submitted_at.timestamp() < refreshed < time.time()
        logs = Path(re.search(r"/tmp/urbanloc-ray-\w+", str([each.cmdline() for each in server.children()]))[0])
        assert not any(TOKEN.encode() in path.read_bytes() for path in logs.glob("session_latest/logs/**/*.*"))
    finally:
        server.send_signal(signal.SIGTERM)
        code = tracer.wait(120)  # strace ends only with the last process.
    assert (code, tracer.stdout.read()) == (0, "")
    said = (tmp_path / "log").read_text()
    assert f"{url}/map" in said and TOKEN not in said and "Traceback" not in said
    trace = (tmp_path / "calls").read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', trace))
    assert addresses
    assert all(ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback for address in addresses), addresses
    assert "htons(53)" not in trace
