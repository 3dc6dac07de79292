FROM python:3.13-slim
# The shell tool's sandbox, and `npx` and `uvx` for MCP servers.
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap nodejs npm \
    && rm -rf /var/lib/apt/lists/* \
    && pip install --no-cache-dir uv
COPY pyproject.toml README.md LICENSE /src/
COPY gateway /src/gateway
RUN pip install --no-cache-dir '/src[postgres,redis,otel]' \
    && useradd --create-home gateway \
    && install -d -o gateway -m 700 /data
USER gateway
WORKDIR /home/gateway
# Listening beyond loopback, it refuses to start without GATEWAY_API_KEY or configured keys.
ENV GATEWAY_HOST=0.0.0.0 GATEWAY_STORE=/data/gateway.db
VOLUME /data
EXPOSE 3300
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:3300/healthz')"]
ENTRYPOINT ["gateway"]
CMD ["serve"]
