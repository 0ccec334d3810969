"""SeaweedFS, as a real S3 server."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import botocore.config
import botocore.session
import pytest

WEED = shutil.which("weed", path=os.pathsep.join([f"{sys.prefix}/seaweedfs/bin", os.environ["PATH"]]))
NEEDS_WEED = (
    "needs `weed` on the path, as from `micromamba create -p .venv/seaweedfs -c conda-forge seaweedfs`"
)


def free_ports(count, host="127.0.0.1"):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((host, 0))).getsockname()[1] for _ in range(count)]


class S3:
    """It has one bucket, at `url`. It can be killed, and started again with what it held."""

    url = "s3://bucket"

    def __init__(self, folder, host="127.0.0.1", launcher=()):
        """`launcher` is a command that runs the server's."""
        if not WEED:
            pytest.skip(NEEDS_WEED)
        services = [
            f"{own}.port{grpc}" for own in ("master", "volume", "filer", "s3") for grpc in ("", ".grpc")
        ]
        ports = dict(zip(services, free_ports(8, host), strict=True))
        self._folder, self._session = folder, botocore.session.Session()
        # It has no option to put these elsewhere.
        self._sockets = [
            Path(f"/tmp/seaweedfs-{name.partition('.')[0]}-grpc-{port}.sock")
            for name, port in ports.items()
            if name.endswith(".grpc")
        ]
        self._command = [
            *(*launcher, WEED, "server", "-s3", f"-dir={folder}", f"-ip={host}", f"-ip.bind={host}"),
            *(f"-{name}={port}" for name, port in ports.items()),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=100"),
            *("-s3.port.iceberg=0", "-master.electionTimeout=500ms", "-volume.minFreeSpace=0"),
            *(f"-{own}.localSocket={folder}/{own}" for own in ("s3", "filer")),
        ]
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://{host}:{ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": "tests",
            "AWS_SECRET_ACCESS_KEY": "a-secret-of-the-nodes",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def fs(self):
        import s3fs

        endpoint, key, secret, _ = self.environment.values()
        return s3fs.S3FileSystem(endpoint_url=endpoint, key=key, secret=secret, use_listings_cache=False)

    def start(self):
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(
                self._command, cwd=self._folder, env=os.environ | self.environment, stdout=log, stderr=log
            )
        deadline = time.monotonic() + 300
        while True:
            try:
                with self._client() as client:
                    with suppress(client.exceptions.ClientError):  # it is there from the last start
                        client.create_bucket(Bucket="bucket")
                    client.put_object(Bucket="bucket", Key="ready", Body=b"It answers before it can write.")
                return
            except Exception:
                if time.monotonic() > deadline or self._process.poll() is not None:
                    self.kill()
                    raise
                time.sleep(0.5)

    def kill(self):
        self._process.kill()
        self._process.wait()
        for file in self._sockets:
            file.unlink(missing_ok=True)

    def download(self, url, folder):
        """Every object under `url`, hidden ones too."""
        prefix = url.removeprefix(f"{self.url}/") + "/"
        with self._client() as client:
            pages = client.get_paginator("list_objects_v2").paginate(Bucket="bucket", Prefix=prefix)
            for key in (found["Key"] for page in pages for found in page.get("Contents", ())):
                if not key.endswith("/"):
                    (file := folder / key.removeprefix(prefix)).parent.mkdir(parents=True, exist_ok=True)
                    file.write_bytes(client.get_object(Bucket="bucket", Key=key)["Body"].read())

    def _client(self):
        """Unlike `fs` it connects from the calling thread, which may be in another network namespace."""
        endpoint, key, secret, _ = self.environment.values()
        config = botocore.config.Config(retries={"total_max_attempts": 1}, proxies={})
        keys = {"aws_access_key_id": key, "aws_secret_access_key": secret}
        return closing(self._session.create_client("s3", endpoint_url=endpoint, config=config, **keys))
