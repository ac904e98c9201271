import secrets

import pytest

SECRET = "made-up-secret-0123"


@pytest.fixture(scope="session")
def s3_server():
    servers = pytest.importorskip("servers", exc_type=ImportError)
    with servers.serving(servers.s3_app()) as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    """The server, with `fs`, the `options` that reach it and the URL of an empty `bucket`."""
    import fsspec

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    s3_server.reset()
    s3_server.options = {
        "endpoint_url": s3_server.url,
        "key": "made-up-key",
        "secret": SECRET,
        "client_kwargs": {"region_name": "eu-west-1"},
        "config_kwargs": {"retries": {"max_attempts": 0}},
    }
    s3_server.fs = fsspec.filesystem("s3", **s3_server.options)
    s3_server.bucket = f"s3://bucket-{secrets.token_hex(4)}"
    s3_server.fs.mkdir(s3_server.bucket)
    return s3_server


@pytest.fixture
def web(tmp_path):
    """A web server of the working directory."""
    servers = pytest.importorskip("servers", exc_type=ImportError)
    with servers.serving(servers.folder_app(tmp_path)) as server:
        yield server
