"""Every entry in the table of fork-safe libraries, in real tasks that are forked from one import."""

import json
from importlib.metadata import PackageNotFoundError, version
from textwrap import dedent

import pytest

from slipstream.runner.forkserver.fork_safe import LIBRARIES
from tests.runner.rig import dag_file

pytestmark = pytest.mark.slow

# By distribution: what to import, and an expression that uses it and is true.
USES = {
    "attrs": ("attrs", "attrs.make_class('P', ['x'])(1).x == 1"),
    "cloudpickle": ("cloudpickle", "cloudpickle.loads(cloudpickle.dumps(lambda: 1))() == 1"),
    "croniter": ("croniter", "croniter.croniter('0 * * * *', 1).get_next() == 3600"),
    "jinja2": ("jinja2", "jinja2.Template('{{ 1 + 1 }}').render() == '2'"),
    "jsonschema": ("jsonschema", "not jsonschema.Draft202012Validator({'type': 'string'}).is_valid(1)"),
    "jsonschema-specifications": ("jsonschema_specifications", "len(jsonschema_specifications.REGISTRY)"),
    "markupsafe": ("markupsafe", "markupsafe.escape('<') == '&lt;'"),
    "msgspec": ("msgspec", "msgspec.json.decode('[1]') == [1]"),
    "pendulum": ("pendulum", "abs(pendulum.now('Asia/Seoul').timestamp() - time.time()) < 60"),
    "python-dateutil": ("dateutil.parser", "dateutil.parser.parse('1 May 2020').month == 5"),
    "pyyaml": ("yaml", "yaml.safe_load('a: 1') == {'a': 1}"),
    "referencing": ("referencing", "not referencing.Registry()"),
    "rfc3339-validator": ("rfc3339_validator", "not rfc3339_validator.validate_rfc3339('May')"),
    "rpds-py": ("rpds", "rpds.HashTrieMap({1: 2})[1] == 2"),
    "six": ("six", "six.ensure_str(b'a') == 'a'"),
    "typing-extensions": ("typing_extensions", "typing_extensions.get_args(list[int]) == (int,)"),
    "tzdata": ("tzdata", "tzdata.IANA_VERSION"),
    "apache-airflow-providers-amazon": (
        "airflow.providers.amazon.aws.hooks.s3",
        "providers.amazon.aws.hooks.s3.S3Hook.parse_s3_url('s3://a/b') == ('a', 'b')",
    ),
    "apache-airflow-providers-common-compat": (
        "airflow.providers.common.compat.sdk",
        "providers.common.compat.sdk.BaseHook.get_connection('db').conn_type == 'sqlite'",
    ),
    "apache-airflow-providers-common-sql": (
        "airflow.providers.common.sql.operators.sql",
        "providers.common.sql.operators.sql.SQLExecuteQueryOperator(task_id='q', conn_id='db', sql='SELECT 1')"
        ".execute({}) == [(1,)]",
    ),
    "apache-airflow-providers-http": (
        "airflow.providers.http.operators.http, airflow.providers.http.hooks.http",
        "providers.http.hooks.http.HttpHook('GET', 'web').run('/').ok",
    ),
    "apache-airflow-providers-mysql": (
        "airflow.providers.mysql.hooks.mysql",
        "providers.mysql.hooks.mysql.MySqlHook('web').get_uri().startswith('mysql')",
    ),
    "apache-airflow-providers-postgres": (
        "airflow.providers.postgres.hooks.postgres",
        "providers.postgres.hooks.postgres.PostgresHook('web').get_uri().startswith('postgresql')",
    ),
    "apache-airflow-providers-slack": (
        "airflow.providers.slack.operators.slack_webhook",
        "providers.slack.operators.slack_webhook.SlackWebhookOperator(task_id='s', slack_webhook_conn_id='web').hook",
    ),
    "apache-airflow-providers-smtp": (
        "airflow.providers.smtp.hooks.smtp",
        "providers.smtp.hooks.smtp.SmtpHook('web').smtp_conn_id == 'web'",
    ),
    "apache-airflow-providers-sqlite": (
        "airflow.providers.sqlite.hooks.sqlite",
        "providers.sqlite.hooks.sqlite.SqliteHook('db').get_first('SELECT 2') == (2,)",
    ),
    "numpy": ("numpy.random", "(numpy.ones((400, 400)) @ numpy.ones((400, 400))).sum() == 400**3"),
    "pandas": ("pandas", "pandas.DataFrame({'a': ['x', 'x'], 'b': [1, 2]}).groupby('a').b.sum()['x'] == 3"),
    "pyarrow": (
        "pyarrow.compute, pyarrow.parquet",
        "pyarrow.parquet.write_table(pyarrow.table({'a': range(9999)}), FOLDER + '/t') or "
        "pyarrow.parquet.read_table(FOLDER + '/t').group_by('a').aggregate([]).num_rows == 9999",
    ),
    "pytz": ("pytz", "pytz.timezone('Asia/Seoul').zone == 'Asia/Seoul'"),
    "aiohappyeyeballs": ("aiohappyeyeballs", "aiohappyeyeballs.addr_to_addr_infos(('127.0.0.1', 1))"),
    "aiohttp": ("aiohttp", "asyncio.run(fetch()) == 200"),
    "aiosignal": ("aiosignal", "not aiosignal.Signal(None).frozen"),
    "certifi": ("certifi", "os.path.exists(certifi.where())"),
    "charset-normalizer": (
        "charset_normalizer",
        "str(charset_normalizer.from_bytes(b'abc').best()) == 'abc'",
    ),
    "frozenlist": ("frozenlist", "frozenlist.FrozenList([1])[0] == 1"),
    "idna": ("idna", "idna.encode('é.example') == b'xn--9ca.example'"),
    "multidict": ("multidict", "multidict.CIMultiDict(a=1)['A'] == 1"),
    "propcache": ("propcache", "propcache.cached_property(len)"),
    "requests": ("requests", "requests.get(URL).ok"),
    "requests-toolbelt": ("requests_toolbelt", "unique(requests_toolbelt.MultipartEncoder({}).boundary)"),
    "urllib3": ("urllib3", "urllib3.request('GET', URL).status == 200"),
    "yarl": ("yarl", "yarl.URL(URL).host == '127.0.0.1'"),
    "aiosmtplib": ("aiosmtplib", "not aiosmtplib.SMTP().is_connected"),
    "boto3": ("boto3", "boto3.client('s3').meta.region_name == REGION"),
    "botocore": ("botocore.session", "botocore.session.Session().get_config_variable('region') == REGION"),
    "jmespath": ("jmespath", "jmespath.search('a', {'a': 1}) == 1"),
    "s3transfer": ("s3transfer.utils", "unique(s3transfer.utils.random_file_extension())"),
    "slack-sdk": ("slack_sdk", "slack_sdk.WebhookClient(URL).send(text='a').status_code == 200"),
    "greenlet": ("greenlet", "greenlet.greenlet(lambda: 1).switch() == 1"),
    "mysql-connector-python": ("mysql.connector", "not mysql.connector.MySQLConnection().is_connected()"),
    "mysqlclient": ("MySQLdb", "MySQLdb.get_client_info()"),
    "psycopg": ("psycopg", "psycopg.connect(os.environ['POSTGRES']).execute('SELECT 1').fetchone() == (1,)"),
    "psycopg2-binary": ("psycopg2", "psycopg2.connect(os.environ['POSTGRES']).server_version"),
    "pymysql": ("pymysql", "not pymysql.connect(defer_connect=True).open"),
    "sqlalchemy": (
        "sqlalchemy.orm",
        "sqlalchemy.create_engine('sqlite://').connect().scalar(sqlalchemy.select(1)) == 1",
    ),
    "sqlparse": ("sqlparse", "len(sqlparse.split('SELECT 1; SELECT 2')) == 2"),
    "annotated-types": ("annotated_types", "annotated_types.Gt(1).gt == 1"),
    "asgiref": ("asgiref.sync", "asyncio.run(asgiref.sync.sync_to_async(lambda: 1)()) == 1"),
    "cffi": ("_cffi_backend", "_cffi_backend.FFI().sizeof('char') == 1"),
    "cryptography": (
        "cryptography.hazmat.primitives.asymmetric.ec as curves",
        "unique(curves.generate_private_key(curves.SECP256R1()).private_numbers().private_value)",
    ),
    "methodtools": ("methodtools", "methodtools.lru_cache()(lambda: 1)() == 1"),
    "more-itertools": ("more_itertools", "more_itertools.is_prime(2**127 - 1)"),
    "packaging": ("packaging.version", "packaging.version.Version('1.0').major == 1"),
    "pydantic": ("pydantic.type_adapter", "pydantic.TypeAdapter(int).validate_python('1') == 1"),
    "python-slugify": ("slugify", "slugify.slugify('A b') == 'a-b'"),
    "tenacity": ("tenacity", "unique(tenacity.wait_random()(None))"),
    "typing-inspection": (
        "typing_inspection.typing_objects",
        "not typing_inspection.typing_objects.is_any(1)",
    ),
    "wirerope": ("wirerope", "wirerope.WireRope(wirerope.Wire)(lambda: 1)"),
}

# In the parse nothing is preloaded, so it can watch what the libraries do as they are imported.
WATCH = """
import asyncio, gc, http.server, importlib, json, random, tempfile, threading

PRELOADED, SEEN = set(sys.modules), set()

def note(kind, what):
    frame = sys._getframe(2)
    while frame.f_globals["__name__"].partition(".")[0] in {"slipstream", *sys.stdlib_module_names}:
        if frame.f_code.co_name == "<module>" or frame.f_globals["__name__"] in ("platform", "sysconfig"):
            return  # the standard library's own doing
        frame = frame.f_back
    SEEN.add((frame.f_globals["__name__"], kind, what))

def audit(event, arguments):
    if event.startswith("tempfile.") or event == "socket.connect":
        note("effect", event)
    elif event == "open" and isinstance(arguments[0], str):
        if not arguments[0].startswith((sys.prefix, sys.base_prefix, "/usr/share/zoneinfo", "/dev/null")):
            if not arguments[0].endswith(".py") and "__pycache__" not in arguments[0]:
                note("effect", arguments[0])

def read_variable(environ, name, real=type(os.environ).__getitem__):
    note("variable", name)
    return real(environ, name)

if not os.path.exists(os.environ["SCRATCH"] + "/seen"):
    type(os.environ).__getitem__ = read_variable
    sys.addaudithook(audit)
"""
SET_UP = """
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.end_headers()
    do_POST = do_GET

async def fetch():
    async with aiohttp.request("GET", URL) as response:
        return response.status

def unique(value):
    VALUES.append(str(value))
    return True

def try_all(uses):
    global URL, REGION, FOLDER, VALUES, providers
    from airflow import providers
    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    URL = os.environ["AIRFLOW_CONN_WEB"] = f"http://127.0.0.1:{server.server_port}"
    REGION = open(os.environ["AWS_CONFIG_FILE"]).read().split()[-1]
    FOLDER = tempfile.mkdtemp()
    gc.unfreeze()
    generators = [each for each in gc.get_objects() if type(each) is random.Random]
    VALUES = [FOLDER, *(str(each.random()) for each in generators)]
    if "numpy" in sys.modules:
        unique(numpy.random.random())
    return {name: bool(eval(use)) for name, use in uses.items()}
"""
NOT_THE_LIBRARYS = ("SLIPSTREAM_BASE_URL", "HOME")  # which the SDK reads for a provider


def installed_at_tested_version(library):
    try:
        return f"{version(library.distribution)}.".startswith(library.versions)
    except PackageNotFoundError:
        return False


def test_every_entry_has_a_use():
    assert USES.keys() == {library.distribution for library in LIBRARIES}


async def test_tasks_forked_from_one_import_of_each_library_share_nothing(rig, new_database):
    imports = "".join(f"import {modules}\n" for modules, _ in USES.values())
    top = f"{WATCH}\n{imports}\ntell('seen', json.dumps(list(SEEN)))\n{SET_UP}"
    body = f"""
        worked = try_all({ {name: use for name, (_, use) in USES.items()} })
        return [sorted(PRELOADED), worked, VALUES]
    """
    config = rig.scratch / "aws"
    rig.start_server(
        AIRFLOW_CONN_DB=json.dumps({"conn_type": "sqlite", "host": ":memory:"}),
        AWS_CONFIG_FILE=str(config),
        AWS_ACCESS_KEY_ID="made-up",
        AWS_SECRET_ACCESS_KEY="made-up",
        AWS_EC2_METADATA_DISABLED="true",
        POSTGRES=new_database(),
        TMPDIR=str(rig.scratch),
    )
    code = await rig.code(dag_file(dedent(body), top=top))

    for module, kind, what in json.loads(await rig.told("seen")):
        for library in LIBRARIES:
            if f"{module}.".startswith(tuple(f"{name}." for name in library.modules)):
                assert kind == "variable", f"{module} touches {what} at import"
                assert what.startswith(library.variables) or what in NOT_THE_LIBRARYS, module

    values = []
    for region in ("eu-west-1", "us-west-2"):
        config.write_text(f"[default]\nregion = {region}")
        outcome, log = await rig.run(code)
        assert outcome.state == "success" and "is killed" not in log, outcome.error
        preloaded, worked, drawn = json.loads(outcome.xcoms["return_value"])
        assert [name for name, works in worked.items() if not works] == []
        values += drawn
    assert len(set(values)) == len(values)

    if others := [each.distribution for each in LIBRARIES if not installed_at_tested_version(each)]:
        pytest.skip(f"not shared, as the table does not name their installed versions: {', '.join(others)}")
    assert [each.distribution for each in LIBRARIES if {*each.modules}.isdisjoint(preloaded)] == []
