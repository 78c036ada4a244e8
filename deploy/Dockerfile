# From the repository's root: docker build -f deploy/Dockerfile -t berth:0.3.0 .

# It runs on the builder's own processor, and cross-compiles for any other.
FROM --platform=$BUILDPLATFORM rust:1.95-trixie AS build
ARG BUILDARCH TARGETARCH
RUN if [ "$BUILDARCH" != "$TARGETARCH" ]; then \
        apt-get update && apt-get install --yes "crossbuild-essential-$TARGETARCH" && \
        rustup target add aarch64-unknown-linux-gnu x86_64-unknown-linux-gnu; \
    fi
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/src/target,sharing=locked \
    deploy/rootfs.sh "$TARGETARCH" /out

FROM scratch
LABEL org.opencontainers.image.title="Berth" \
      org.opencontainers.image.description="VPC addresses for Kubernetes pods on Windows EC2 nodes" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /out/ /
ENV PATH=/usr/local/bin
# Numeric, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
CMD ["berth-allocator", "--help"]
