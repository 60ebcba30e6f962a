"""Each of our TLS clients accepts a certificate that lacks the extensions for which Python 3.13 asks."""

import asyncio
import contextlib
import json
import socket
import socketserver
import ssl
import threading
from datetime import UTC, datetime, timedelta
from email.message import EmailMessage
from ipaddress import ip_address
from types import SimpleNamespace

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from slipstream.executors import broker
from slipstream.executors.kubernetes.cluster import Cluster
from slipstream.executors.kubernetes.errors import PostponedError, UnusableError
from slipstream.sdk.alerts.smtp import SmtpServer
from tests.remote.kit import Worker, on_celery
from tests.support.brokers import Redis
from tests.support.mailbox import mail_server
from tests.support.proxy import relay
from tests.support.server import PASSWORD, free_port


def certificate(name, key, signer, extension):
    now = datetime.now(UTC)
    subject, issuer = (x509.Name.from_rfc4514_string(f"CN={each}") for each in (name, "authority"))
    builder = x509.CertificateBuilder(
        issuer, subject, key.public_key(), x509.random_serial_number(), now - timedelta(1), now + timedelta(1)
    )
    return builder.add_extension(extension, False).sign(signer, hashes.SHA256()).public_bytes(Encoding.PEM)


@pytest.fixture
def older(tmp_path):
    """An authority with no key usage, and a server's certificate with no authority key identifier."""
    signer, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    authority, own = tmp_path / "authority.pem", tmp_path / "server.pem"
    authority.write_bytes(certificate("authority", signer, signer, x509.BasicConstraints(True, None)))
    names = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    own.write_bytes(private + certificate("server", key, signer, names))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(own)
    return SimpleNamespace(context=context, authority=str(authority))


@pytest.fixture(autouse=True)
def as_from_python_3_13(monkeypatch):
    """For the clients in this process. Those in others are strict only on a newer Python."""
    create = ssl.create_default_context

    def strict(*arguments, **options):
        context = create(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)


@contextlib.contextmanager
def tls_before(port, context):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with (
                contextlib.suppress(OSError),
                context.wrap_socket(self.request, True) as client,
                socket.create_connection(("127.0.0.1", port)) as upstream,
            ):
                relay(client, upstream)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as listener:
        listener.daemon_threads = True
        threading.Thread(target=listener.serve_forever, args=[0.01]).start()
        try:
            yield listener.server_address[1]
        finally:
            listener.shutdown()


async def test_a_kubernetes_cluster_is_accepted_if_its_authority_and_name_are_right(
    older, tmp_path, monkeypatch
):
    async def allow(_request):
        return web.json_response({"status": {"allowed": True}})

    async def check_access(**cluster):
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": f"https://127.0.0.1:{port}", **cluster}}],
            "users": [{"name": "u", "user": {"token": "a-made-up-token"}}],
        }
        await asyncio.to_thread((tmp_path / "config").write_text, json.dumps(config))
        async with contextlib.AsyncExitStack() as stack:
            connected = await Cluster.connect(None)
            stack.push_async_callback(connected.close)
            await connected.check_access()

    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    runner, port = web.ServerRunner(web.Server(allow)), free_port()
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port, ssl_context=older.context).start()
        trusted = {"certificate-authority": older.authority}
        await check_access(**trusted)
        for wrong in ({}, trusted | {"tls-server-name": "other.example"}):
            with pytest.raises((UnusableError, PostponedError), match="certificate"):
                await check_access(**wrong)
    finally:
        await runner.cleanup()


def test_a_mail_server_is_accepted(older, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", older.authority)
    message = EmailMessage()
    message.set_content("sent")
    with mail_server(tls_context=older.context, require_starttls=True) as box:
        for name, value in box.settings.items():
            monkeypatch.setenv(name, value)
        SmtpServer.configured(None).send("a@example.com", ["b@example.com"], message)
    assert [each.recipients for each in box] == [["b@example.com"]]


@pytest.mark.parametrize("names_authority", [False, True])
def test_redis_is_accepted(older, tmp_path, monkeypatch, names_authority):
    with Redis(tmp_path) as redis, tls_before(redis.port, older.context) as port:
        url = redis.url.replace("redis:", "rediss:").replace(str(redis.port), str(port))
        with (
            pytest.raises(broker.BrokerError, match="certificate verify failed"),
            broker.connected(url) as refused,
        ):
            refused.default_channel.client.ping()
        if names_authority:
            url += f"?ssl_ca_certs={older.authority}"
        else:
            monkeypatch.setenv("SSL_CERT_FILE", older.authority)
        with broker.connected(url) as connection:
            assert connection.default_channel.client.ping()


def test_a_worker_and_the_commands_accept_a_proxy_before_the_server(older, server, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", older.authority)
    monkeypatch.setenv("SLIPSTREAM_ADMIN_PASSWORD", PASSWORD)
    with Redis(tmp_path) as redis, tls_before(server.start(*on_celery(redis)).port, older.context) as port:
        server.define("far", "with DAG('far'):\n    BashOperator(task_id='t', bash_command='true')")
        url = f"https://127.0.0.1:{port}"
        with Worker(server, redis, url=url) as worker:
            worker.start()
            done = server.command("dags", "trigger", "far", "--follow", "--server-url", url)
            assert done.returncode == 0, done.stdout + done.stderr
