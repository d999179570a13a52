# From the repository's root: docker build -f deploy/Dockerfile -t sensecert:0.1.0 .
FROM python:3.11-slim-bookworm

ENV PIP_NO_CACHE_DIR=1
COPY pyproject.toml README.md /opt/source/
COPY reasoning /opt/source/reasoning
COPY sensors_export /opt/source/sensors_export
COPY server /opt/source/server
RUN python -m venv --upgrade-deps /opt/venv && /opt/venv/bin/pip install /opt/source

# By number, which is the only form in which Kubernetes can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["/opt/venv/bin/sensecert"]
CMD ["--help"]
