# From the repository's root: docker build -f deploy/Dockerfile -t tomd .
FROM python:3.12-slim AS build
COPY . /source
RUN python -m venv /opt/tomd && /opt/tomd/bin/pip install --no-cache-dir '/source[cluster]'

FROM python:3.12-slim
COPY --from=build /opt/tomd /opt/tomd
COPY deploy/container.toml /etc/tomd/tomd.toml
RUN useradd --system --uid 10001 tomd && install -d -o tomd -m 700 /var/lib/tomd
ENV PATH=/opt/tomd/bin:$PATH NUMBA_CACHE_DIR=/var/lib/tomd/kernels
USER tomd
VOLUME /var/lib/tomd
EXPOSE 8080
HEALTHCHECK --start-period=30s CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8080/readyz')"]
CMD ["tomd", "--config", "/etc/tomd/tomd.toml"]
