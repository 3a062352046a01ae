"""Real PostgreSQL and S3 servers, on loopback and in folders of their own."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
from pathlib import Path

import boto3
import botocore.config
import botocore.exceptions
import psycopg

from tests.evidence import eventually, unique_name
from tests.servers import free_ports

NOBODY = 65534


@contextlib.contextmanager
def _running(command, folder, stop, **options):
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder, **options)
    try:
        yield process
    finally:
        process.send_signal(stop)
        process.wait(30)


def _await_success(attempt, errors, process, folder):
    def succeeded():
        assert process.poll() is None, (folder / "log").read_text()
        with contextlib.suppress(*errors):
            attempt()
            return True

    eventually(succeeded, 120)


@contextlib.contextmanager
def postgres_server():
    """Yields a function that makes an empty database, and gives its URL."""
    with tempfile.TemporaryDirectory() as name:
        folder, [port] = Path(name), free_ports(1)
        user = {} if os.geteuid() else {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        if user:
            os.chown(folder, NOBODY, NOBODY)
        make = ["initdb", "-D", "data", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-sync", "--locale=C"]  # fmt: skip
        subprocess.run(make, cwd=folder, check=True, capture_output=True, **user)
        start = ["postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", name]
        base = f"postgresql://test@127.0.0.1:{port}"

        def new_database():
            with psycopg.connect(f"{base}/postgres", autocommit=True) as connection:
                connection.execute(f"CREATE DATABASE {(database := unique_name())}")
            return f"{base}/{database}"

        with _running(start, folder, signal.SIGINT, **user) as process:
            _await_success(new_database, [psycopg.OperationalError], process, folder)
            yield new_database


@contextlib.contextmanager
def s3_server():
    """Yields the variables that lead boto3 to it, and a client. It has the bucket `blobs`."""
    parts = [f"-{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]  # fmt: skip
    ports = dict(zip(parts, free_ports(len(parts)), strict=True))
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['-s3.port']}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": unique_name(),
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    keys = variables["AWS_ACCESS_KEY_ID"], variables["AWS_SECRET_ACCESS_KEY"]
    identity = {"name": "test", "credentials": [{"accessKey": keys[0], "secretKey": keys[1]}], "actions": ["Admin", "Read", "Write", "List"]}  # fmt: skip
    client = boto3.client(
        "s3",
        endpoint_url=variables["AWS_ENDPOINT_URL"],
        aws_access_key_id=keys[0],
        aws_secret_access_key=keys[1],
        region_name="us-east-1",
        config=botocore.config.Config(retries={"total_max_attempts": 1}, proxies={}),
    )

    def make_bucket():
        with contextlib.suppress(client.exceptions.BucketAlreadyOwnedByYou):
            client.create_bucket(Bucket="blobs")
        client.put_object(Bucket="blobs", Key="ready", Body=b"yes")

    with tempfile.TemporaryDirectory() as name, contextlib.closing(client):
        ((folder := Path(name)) / "s3.json").write_text(json.dumps({"identities": [identity]}))
        command = [
            *("weed", "server", f"-dir={name}", "-ip=127.0.0.1", "-s3", "-s3.config=s3.json"),
            *("-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=64"),
            *("-volume.max=64", "-s3.port.iceberg=0"),
            *(f"-filer.localSocket={name}/filer", f"-s3.localSocket={name}/s3"),
            *(f"{flag}={port}" for flag, port in ports.items()),
        ]
        with _running(command, folder, signal.SIGKILL) as process:
            errors = [botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError]
            _await_success(make_bucket, errors, process, folder)
            yield variables, client
