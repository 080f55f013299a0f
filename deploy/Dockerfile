# From the repository's root: docker build -f deploy/Dockerfile -t towpath .
FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends unixodbc-dev && rm -rf /var/lib/apt/lists/*
WORKDIR /source
COPY . .
RUN cargo install --locked --features odbc --path . --root /usr/local

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates libodbc2 && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 7460 towpath && install -d -o towpath /data
COPY --from=build /usr/local/bin/towpath /usr/local/bin/
# Mount the config as /data/towpath.toml. The state is then in /data/state.
USER 7460
WORKDIR /data
VOLUME /data
EXPOSE 7460 7470
ENTRYPOINT ["towpath"]
CMD ["run", "--supervise"]
