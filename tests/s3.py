"""A real S3 server for tests: SeaweedFS, from conda-forge."""

import hashlib
import hmac
import itertools
import json
import socket
import subprocess
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from obstore.store import S3Store

from urbanloc.storage.programs import installed

BUCKET, KEY, SECRET = "urbanloc", "test-key", "test-secret"
_PORTS = ("s3", "master", "volume", "filer")


class S3Server:
    """Keeps its objects and its address from one `start` to the next. `launcher` goes before its command line."""

    def __init__(self, folder: Path, host: str = "127.0.0.1", launcher: Sequence[str] = ()) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._process, self._prefixes = folder, None, itertools.count(1)
        ports = dict(zip([*_PORTS, *(f"{name}.port" for name in _PORTS)], _free_ports(8), strict=True))
        self.endpoint = f"http://{host}:{ports['s3']}"
        self.environment = {"AWS_ENDPOINT_URL": self.endpoint, "AWS_REGION": "us-east-1", "AWS_ALLOW_HTTP": "true"}
        self.environment |= {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
        user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
        # 4.18 takes no writes for 15 s after every start.
        weed = installed("seaweedfs", ["seaweedfs=4.09"]) / "bin/weed"
        self._command = [
            *(*launcher, weed, "server", "-s3", "-dir=.", "-s3.config=s3.json", f"-ip={host}", f"-ip.bind={host}"),
            *(
                "-master.telemetry=false",
                "-s3.port.iceberg=0",
                "-master.raftHashicorp",
                "-master.electionTimeout=200ms",
            ),
            *("-master.heartbeatInterval=100ms", "-master.volumeSizeLimitMB=1024", "-volume.max=100"),
            *("-volume.minFreeSpace=10MiB", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
            *(f"-{name}.{'grpc' if '.' in name else 'port'}={port}" for name, port in ports.items()),
        ]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self, wait: bool = True) -> None:
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(self._command, cwd=self._folder, stdout=log, stderr=log)
        if wait:
            self.wait()

    def wait(self) -> None:
        deadline = time.monotonic() + 180
        while not self._answers():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError((self._folder / "log").read_text()[-3000:])
            time.sleep(0.1)

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()

    def store(self, prefix: str | None = None, bucket: str = BUCKET) -> S3Store:
        return S3Store(
            bucket,
            prefix=prefix,
            endpoint=self.endpoint,
            access_key_id=KEY,
            secret_access_key=SECRET,
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},
        )

    def upload(self, folder: Path, url: str | None = None) -> str:
        """Copy a folder's files to `url`, or to a new prefix, and return that."""
        url = url or f"s3://{BUCKET}/upload{next(self._prefixes)}"
        store = self.store(url.removeprefix(f"s3://{BUCKET}/"))
        for path in folder.rglob("*"):
            if path.is_file():
                store.put(path.relative_to(folder).as_posix(), path)
        return url

    def versioned_store(self) -> S3Store:
        """The bucket `versioned`, which keeps old versions. obstore cannot ask for that, so it is signed here."""
        (store := self.store(bucket="versioned")).put("ready", b".")
        body = b"<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>"
        now, digest = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), hashlib.sha256(body).hexdigest()
        headers = {"host": self.endpoint.removeprefix("http://"), "x-amz-content-sha256": digest, "x-amz-date": now}
        lines = "PUT", "/versioned", "versioning=", *map(":".join, headers.items()), "", ";".join(headers), digest
        scope, key = f"{now[:8]}/us-east-1/s3/aws4_request", f"AWS4{SECRET}".encode()
        request = hashlib.sha256("\n".join(lines).encode()).hexdigest()
        for part in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{request}"):
            key = hmac.digest(key, part.encode(), "sha256")
        signature = f"AWS4-HMAC-SHA256 Credential={KEY}/{scope}, SignedHeaders={lines[-2]}, Signature={key.hex()}"
        url = f"{self.endpoint}/versioned?versioning="
        httpx.put(url, content=body, headers=headers | {"authorization": signature}, trust_env=False).raise_for_status()
        return store

    def _answers(self) -> bool:
        try:
            self.store().put("ready", b"." * 2000)  # An administrator's first write makes the bucket.
        except Exception:
            return False
        return True


def _free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@pytest.fixture(scope="session", autouse=True)
def early_s3(request, tmp_path_factory):
    """A new server takes no writes for 10 s, so it is started before the first test, if any will need it."""
    if not any("s3" in item.fixturenames for item in request.session.items):
        yield None
        return
    (server := S3Server(tmp_path_factory.mktemp("s3"))).start(wait=False)
    with pytest.MonkeyPatch.context() as patch:  # Ray's workers have the environment in which it was started.
        for name, value in server.environment.items():
            patch.setenv(name, value)
        yield server
    server.stop()


@pytest.fixture(scope="session")
def s3(early_s3):
    """A server with the bucket `s3://urbanloc`, and its credentials in the environment."""
    early_s3.wait()
    return early_s3
