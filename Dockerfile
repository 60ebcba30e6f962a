# Any image based on Debian 12 or later. It decides the versions of Python and of PostgreSQL.
ARG BASE=debian:bookworm-slim


# PostgreSQL's packages bring in LLVM and Perl, which outweigh it several times over and which Slipstream
# does not use. The last stage takes only the programs, and installs the libraries listed here.
FROM ${BASE} AS postgres
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends postgresql \
    && rm -rf /usr/lib/postgresql/*/lib/llvmjit* /usr/lib/postgresql/*/lib/bitcode /usr/share/postgresql/*/man \
    && major=$(ls /usr/lib/postgresql) \
    && dpkg-query --show --showformat='${Depends},' "postgresql-$major" "postgresql-client-$major" \
        | tr , '\n' | awk '$1 ~ /^lib/ && $1 !~ /llvm/ { print $1 }' > /usr/share/postgresql/libraries


# The compiler and the headers are for mysqlclient, which has no wheels.
FROM ${BASE} AS build
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates gcc libc6-dev libmariadb-dev pkg-config python3-dev python3-venv \
    && /usr/bin/python3 -m venv /opt/slipstream
COPY pyproject.toml README.md /src/
COPY migrations /src/migrations
COPY service /src/service
# pip compiles the bytecode, which the image's user could not write later.
# Behind a proxy that inspects TLS, build with: --secret id=ca,src=BUNDLE.pem
RUN --mount=type=secret,id=ca \
    if [ -s /run/secrets/ca ]; then export PIP_CERT=/run/secrets/ca; fi \
    && /opt/slipstream/bin/pip install --no-cache-dir --compile '/src[celery,kubernetes]'
# More providers, as `slipstream providers add` names them: --build-arg PROVIDERS="slack cncf.kubernetes"
ARG PROVIDERS=
RUN --mount=type=secret,id=ca \
    if [ -s /run/secrets/ca ]; then export PIP_CERT=/run/secrets/ca; fi \
    && set -f \
    && UV_NO_CACHE=1 /opt/slipstream/bin/slipstream providers add sql postgres mysql http smtp amazon ${PROVIDERS} \
    && /opt/slipstream/bin/python -c "import MySQLdb"


FROM ${BASE}
COPY --from=postgres /usr/lib/postgresql /usr/lib/postgresql
COPY --from=postgres /usr/share/postgresql /usr/share/postgresql
# For `--user ID`: libnss-wrapper gives initdb a user name, and the folders' mode lets any id write.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive xargs -a /usr/share/postgresql/libraries \
        apt-get install -y --no-install-recommends \
        ca-certificates libmariadb3 libnss-wrapper passwd python3 tini tzdata \
    && apt-get clean && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home --shell /bin/bash slipstream \
    && install -d -o slipstream -g slipstream -m 1777 /data /home/slipstream
COPY --from=build /opt/slipstream /opt/slipstream
COPY --chown=slipstream:slipstream dags /dags

ENV PATH=/opt/slipstream/bin:$PATH \
    LANG=C.UTF-8 \
    HOME=/home/slipstream \
    USER=slipstream \
    SLIPSTREAM_DAGS=/dags \
    SLIPSTREAM_HOME=/data \
    SLIPSTREAM_HOST=0.0.0.0 \
    SLIPSTREAM_PORT=8080
USER 10001
WORKDIR /home/slipstream
VOLUME ["/dags", "/data"]
EXPOSE 8080
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s CMD ["python", "-c", "import http.client, os; \
probe = http.client.HTTPConnection('127.0.0.1', int(os.environ['SLIPSTREAM_PORT'])); \
probe.request('GET', '/health'); raise SystemExit(probe.getresponse().status != 200)"]
ENTRYPOINT ["tini", "--", "slipstream"]
CMD ["serve"]
