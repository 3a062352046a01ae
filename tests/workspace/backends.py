"""A real S3 server, on loopback and in a folder of its own."""

import contextlib
import json
import signal
import subprocess
import tempfile
from pathlib import Path

import boto3
import botocore.config
import botocore.exceptions

from tests.support.evidence import eventually, unique_name
from tests.support.servers import free_ports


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
def s3_server():
    """Yields the variables that lead boto3 to it, and a client. It has the bucket `blobs`."""
    parts = [
        f"-{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(parts, free_ports(len(parts)), strict=True))
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['-s3.port']}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": unique_name(),
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    keys = variables["AWS_ACCESS_KEY_ID"], variables["AWS_SECRET_ACCESS_KEY"]
    identity = {
        "name": "test",
        "credentials": [{"accessKey": keys[0], "secretKey": keys[1]}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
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
            "weed",
            "server",
            f"-dir={name}",
            "-ip=127.0.0.1",
            "-s3",
            "-s3.config=s3.json",
            "-master.telemetry=false",
            "-master.peers=none",
            "-master.volumeSizeLimitMB=64",
            "-volume.max=64",
            "-s3.port.iceberg=0",
            f"-filer.localSocket={name}/filer",
            f"-s3.localSocket={name}/s3",
            *(f"{flag}={port}" for flag, port in ports.items()),
        ]
        with _running(command, folder, signal.SIGKILL) as process:
            errors = [botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError]
            _await_success(make_bucket, errors, process, folder)
            yield variables, client
