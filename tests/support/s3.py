"""An S3 server on loopback. Import the `s3_bucket` fixture into a test module to use it."""

import logging
import os
import uuid

import httpx2
import pytest
from moto.server import ThreadedMotoServer


@pytest.fixture
def s3_bucket(monkeypatch):
    """The name of an empty bucket. The AWS_* variables, and so `S3Store(name)`, point at its server."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    # With keys given, no client goes looking for credentials anywhere else.
    variables = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "REGION": "us-east-1", "ALLOW_HTTP": "true"}
    for name, value in {**variables, "ENDPOINT_URL": endpoint}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    bucket = f"bucket-{uuid.uuid4().hex[:8]}"
    httpx2.put(f"{endpoint}/{bucket}", trust_env=False).raise_for_status()
    yield bucket
    server.stop()
