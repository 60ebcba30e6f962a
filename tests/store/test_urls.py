"""Database URLs as people are handed them, against a real server with TLS."""

import socket
from urllib.parse import quote

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st

from slipstream.common.errors import SlipstreamError
from slipstream.store.postgres.connection_parameters import targets_of
from slipstream.store.postgres.db import Database
from slipstream.store.postgres.url import read_url
from tests.support.postgres import PASSWORD
from tests.support.server import free_port

IS_ENCRYPTED = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"


@pytest.fixture(scope="module")
def app(hosted):
    return hosted.new_database()


@pytest.fixture(autouse=True)
def no_own_certificates(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))


async def ask(url, query=IS_ENCRYPTED):
    session = await Database(url).first_session()
    try:
        return await session.fetchval(query)
    finally:
        session.terminate()


async def refusal(url):
    with pytest.raises(SlipstreamError) as raised:
        await ask(url)
    assert PASSWORD not in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize(
    "form",
    [
        "postgres://{login}@{place}/{app}?connect_timeout=10&keepalives=1&keepalives_idle=30&tcp_user_timeout=9",
        "postgresql://{login}@{place}/{app}?channel_binding=prefer&gssencmode=disable&sslcompression=0&",
        "postgresql://{login}@{place}/{app}?sslmode=require&channel_binding=require",
        "postgresql://{login}@{place}/{app}?sslmode=verify-full",
        "postgresql://{login}@{place}/{app}?sslrootcert=system",
        "postgresql://{login}@127.0.0.1:{port}/{app}?sslmode=verify-ca&sslrootcert={roots}",
        "postgresql://{login}@{place}/{app}?sslmode=no-verify&schema=public&connection_limit=1",
        "postgresql://{login}@{place}/{app}?client_encoding=LATIN1&target_session_attrs=read-write",
        "postgresql+psycopg2://{login}@/{app}?host=127.0.0.1:{closed}&host={place}",
        "postgresql+asyncpg://{login}@{place}/{app}?ssl=require&prepared_statement_cache_size=0",
        "jdbc:postgresql://{place}/{app}?user={app}&password={password}&ssl=true&ApplicationName=x&loginTimeout=9",
        "host=unused.invalid hostaddr=127.0.0.1 port={port} dbname = '{app}' user={app} password={password}\n",
    ],
)
async def test_the_forms_that_are_handed_out_connect_with_tls(hosted, app, monkeypatch, form):
    monkeypatch.setenv("SSL_CERT_FILE", str(hosted.roots))
    parts = {"login": f"{app}:{PASSWORD}", "place": f"localhost:{hosted.port}", "closed": free_port()}
    assert await ask(form.format(app=app, password=PASSWORD, port=hosted.port, roots=hosted.roots, **parts))


@pytest.mark.parametrize(
    "query", ["sslmode=verify-full", "sslrootcert=system", "sslmode=require&channel_binding=require"]
)
async def test_a_certificate_from_a_stranger_or_for_another_host_is_refused(hosted, app, monkeypatch, query):
    said = await refusal(hosted.url(app, query))
    assert "sslrootcert" in said and ("channel_binding" in said) == ("channel_binding" in query)
    monkeypatch.setenv("SSL_CERT_FILE", str(hosted.roots))
    assert "mismatch" in await refusal(hosted.url(app, query, host="127.0.0.1"))


@pytest.mark.parametrize("mode", ["require", "verify-ca", "verify-full"])
async def test_ones_own_root_certificate_replaces_the_systems(hosted, app, tmp_path, monkeypatch, mode):
    monkeypatch.setenv("SSL_CERT_FILE", str(hosted.roots))
    (tmp_path / ".postgresql").mkdir()
    trustme.CA().cert_pem.write_to_path(tmp_path / ".postgresql/root.crt")
    assert "root.crt and refused" in await refusal(hosted.url(app, f"sslmode={mode}"))
    assert await ask(hosted.url(app, f"sslmode={mode}&sslrootcert={hosted.roots}"))


async def test_tls_can_be_declined_or_limited_and_is_never_dropped(hosted, app, monkeypatch):
    assert await ask(hosted.url(app, "sslmode=disable")) is False
    limited = hosted.url(app, "sslmode=require&ssl_max_protocol_version=TLSv1.2")
    assert await ask(limited, IS_ENCRYPTED.replace("ssl ", "version ", 1)) == "TLSv1.2"
    with hosted.pgbouncer(app, "session") as without_tls:
        assert "rejected SSL" in await refusal(without_tls + "sslmode=require")
        monkeypatch.setenv("PGREQUIRESSL", "1")
        assert "rejected SSL" in await refusal(without_tls)


@pytest.mark.parametrize("mode", ["prefer", "verify-full"])
async def test_a_client_certificate_logs_in(hosted, tmp_path, mode):
    hosted.sql("DROP ROLE IF EXISTS certified; CREATE ROLE certified LOGIN")
    own = hosted.authority.issue_cert("certified", common_name="certified")
    own.cert_chain_pems[0].write_to_path(tmp_path / "crt")
    own.private_key_pem.write_to_path(tmp_path / "key")
    url = f"postgresql://certified@localhost:{hosted.port}/postgres?sslmode={mode}&sslrootcert={hosted.roots}"
    assert await ask(f"{url}&sslcert={tmp_path}/crt&sslkey={tmp_path}/key")
    assert "certificate" in await refusal(f"{url}&sslmode=verify-full")


@pytest.mark.parametrize(
    "query",
    [
        *("gssencmode=require", "require_auth=scram-sha-256", "requirepeer=postgres", "sslcertmode=require"),
        *("sslcrldir=/etc", "sslsni=0", "sslmod=verify-full", "sslmode=verify", "sslmode=verify-ca"),
        *("sslrootcert=system&sslmode=require", "channel_binding=require&sslmode=disable", "oauth_issuer=x"),
        *("sslrootcert=/absent&sslmode=require", "sslcrl=/absent&sslmode=require", "sslnegotiation=direct"),
        *("hostaddr=127.0.0.1&sslmode=verify-full", "min_protocol_version=3.2", "replication=database"),
        *("connect_timeout=soon", "port=x", "schema=mine", "no_such_thing=1"),
    ],
)
async def test_what_cannot_be_honoured_is_refused_by_name(hosted, app, query):
    assert query.partition("=")[0] in await refusal(hosted.url(app, query))


async def test_the_servers_settings_are_passed_on(hosted, app):
    url = hosted.url(app, "work_mem=5MB&options=-c%20temp_buffers%3D9MB+-c+search_path%3Dpublic")
    shown = [await ask(url, f"SHOW {name}") for name in ("work_mem", "temp_buffers", "search_path")]
    assert shown == ["5MB", "9MB", "slipstream"]


async def test_a_silent_host_does_not_hide_the_next(hosted, app):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hosts = f"127.0.0.1:{silent.getsockname()[1]},localhost"
        assert await ask(hosted.url(app, "connect_timeout=1", host=hosts))


async def test_services_and_variables_are_held_to_the_same_rules(hosted, app, tmp_path, monkeypatch):
    place = f"host=localhost\nport={hosted.port}\nuser={app}\npassword={PASSWORD}\n"
    (tmp_path / ".pg_service.conf").write_text(f"[plain]\n{place}[strict]\n{place}gssencmode=require\n")
    assert await ask("postgresql://?service=plain")
    assert "gssencmode" in await refusal("service=strict")
    assert "'absent'" in await refusal("service=absent")
    monkeypatch.setenv("PGGSSENCMODE", "require")
    assert "PGGSSENCMODE" in await refusal(hosted.url(app))
    assert await ask(hosted.url(app, "gssencmode=disable"))


async def test_variables_meant_for_tasks_leave_the_private_cluster_alone(new_database, monkeypatch):
    url = new_database()
    variables = {"PGSSLMODE": "verify-full", "PGCHANNELBINDING": "require", "PGTARGETSESSIONATTRS": "standby"}
    for name, value in (variables | {"PGSERVICE": "absent", "PGHOSTADDR": "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)
    assert await ask(url) is False


async def test_a_password_full_of_punctuation_logs_in(hosted):
    app, password = hosted.new_database(), "p@:/?#[]&=+ %ü"
    hosted.sql(f"ALTER ROLE {app} PASSWORD '{password}'")
    assert await ask(hosted.url(app, password=password))
    assert await ask(f"postgresql://{app}:{password}@localhost:{hosted.port}/{app}")


@given(st.text(st.characters(codec="utf-8"), min_size=1))
def test_any_encoded_password_is_read_back(password):
    encoded = quote(password, safe="")
    for url in (f"postgresql://me:{encoded}@db/app", f"postgresql://me@db/app?password={encoded}"):
        assert read_url(url) == {"user": "me", "password": password, "host": "db", "dbname": "app"}


@given(st.text("a1@:/?#[]&+,!$", min_size=1))
def test_a_password_that_was_not_encoded_is_read_back(password):
    expected = {"user": "me", "password": password, "host": "db", "port": "1", "dbname": "app"}
    assert read_url(f"postgres://me:{password}@db:1/app?options=a@b") == expected | {"options": "a@b"}


@pytest.mark.parametrize(
    ("url", "places"),
    [
        ("postgresql://", [(None, None)]),
        ("postgresql://[::1]:1,b/app", [("::1", 1), ("b", None)]),
        ("postgresql://me@server:pw@db/app@2", [("db", None)]),
        ("postgresql://db?user=me@server", [("db", None)]),
        ("postgresql://%2Frun%2Fpg:1/app", [("/run/pg", 1)]),
        (
            "postgresql://me:pw@/app?host=/cloudsql/project:region:name",
            [("/cloudsql/project:region:name", None)],
        ),
        ("postgresql://me@localhost:1/app?host=/run/pg", [("/run/pg", 1)]),
        ("postgresql:///app?host=a,b&port=1", [("a", 1), ("b", 1)]),
    ],
)
def test_hosts_and_ports(url, places):
    assert [(target.host, target.port) for target in targets_of(url, {})] == places


@pytest.mark.parametrize(
    "url",
    [
        *("mysql://me:s3cret@db/app", "postgresql://me:s3cret", "postgresql://me:s3cret%ff@db/app"),
        *("postgresql://db/app?password=a&s3cret", "Host=db;Password=s3cret", "password='s3cret"),
    ],
)
def test_a_malformed_url_is_not_quoted(url):
    with pytest.raises(SlipstreamError, match="malformed") as raised:
        targets_of(url, {})
    assert "s3cret" not in str(raised.value)
