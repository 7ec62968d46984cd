# From the project's root: docker build -f deploy/Dockerfile -t wakeloop:0.1.0 .
FROM python:3.11-slim-bookworm AS build
WORKDIR /src
COPY pyproject.toml requirements-dev.txt README.md LICENSE ./
COPY daemon daemon
COPY hooks hooks
COPY sources sources
COPY examples examples
# The constraints give the versions that the tests ran with, and install no tool.
RUN python -m venv /opt/wakeloop \
    && /opt/wakeloop/bin/pip install --no-cache-dir --constraint requirements-dev.txt ".[mcp,otel]"

FROM python:3.11-slim-bookworm
# An app with a workspace needs more packages: see "Deployment" in docs/workspace.md.
RUN useradd --uid 10001 --user-group --no-log-init --home-dir /data wakeloop \
    && install -d -o wakeloop -g wakeloop -m 700 /data
COPY --from=build /opt/wakeloop /opt/wakeloop
ENV PATH=/opt/wakeloop/bin:$PATH \
    WAKELOOP_HOST=0.0.0.0 \
    WAKELOOP_DATA_DIR=/data
USER 10001:10001
# Mount or copy app.py, or wakeloop.toml, here.
WORKDIR /app
VOLUME /data
EXPOSE 8700
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8700); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["wakeloop"]
CMD ["serve"]
