# docker build --build-arg CRONCE_COMMIT="$(git rev-parse HEAD)" --tag cronce .

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
# For `cronce --version`, since .git is not copied.
ARG CRONCE_COMMIT
RUN cargo build --locked --release

# Not an empty image: string commands need /bin/sh, and TLS needs root certificates.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 cronce \
    && useradd --uid 10001 --gid cronce --home-dir /var/lib/cronce --shell /usr/sbin/nologin cronce \
    && install -d -o cronce -g cronce /var/lib/cronce \
    && install -d /etc/cronce/jobs.d
COPY --from=build /src/target/release/cronce /usr/local/bin/
COPY packaging/config.toml packaging/cronce.env /etc/cronce/
# By number, so that Kubernetes' runAsNonRoot can tell.
USER 10001:10001
WORKDIR /var/lib/cronce
# The exec form, so that the node itself gets the stop signal and drains.
CMD ["cronce", "run"]
