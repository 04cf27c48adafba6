# A node of a Roost cluster. The app is not in the image: `roost deploy` ships it.
# Build it from the top of the repository: docker build -f deploy/Dockerfile -t roost .
FROM python:3.12-slim AS wheel
RUN pip install --no-cache-dir uv
COPY . /source
RUN uv build --wheel --out-dir /wheel /source

FROM python:3.12-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap libgomp1 tini \
    && rm -rf /var/lib/apt/lists/*
RUN --mount=from=wheel,source=/wheel,target=/wheel pip install --no-cache-dir /wheel/*.whl
COPY deploy/wait-for-head.sh /etc/profile.d/
RUN useradd --create-home --uid 1000 roost
USER 1000
WORKDIR /home/roost
EXPOSE 8787
ENTRYPOINT ["tini", "--"]
CMD ["roost", "node", "start", "--foreground", "--head"]
