# Two images; docs/containers.md explains both. Build from the root of the repository:
#
#   docker build -f docker/Dockerfile -t safe-workflow .                     holds only the agent
#   docker build -f docker/Dockerfile -t safe-workflow:dev --target dev .    for a person to work in

# The base needs a glibc at least as new as the builder's, and the programs that docs/containers.md lists.
ARG BUILD_IMAGE=rust:1.95-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
ARG PROFILE=release
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --profile "$PROFILE" --root /out

FROM ${BASE_IMAGE} AS base
USER root
# The guard needs none of these. DSH's bash tool needs bubblewrap.
ARG PACKAGES="bubblewrap ca-certificates git"
RUN if [ -n "$PACKAGES" ]; then \
        apt-get update && apt-get install -y --no-install-recommends $PACKAGES && rm -rf /var/lib/apt/lists/*; \
    fi
COPY --from=build /out/bin/safe-workflow /usr/local/bin/
# History goes to a volume that is mounted here. With none it stays in the project, since all else ends with the container.
ENV SAFE_WORKFLOW_VOLUME=/var/lib/safe-workflow/stores

# Nothing is mounted here, or the person's editor would be taken for the agent. They use `safe-workflow run`.
FROM base AS dev
RUN useradd --create-home --shell /bin/bash dev && install -d -m 1777 "$SAFE_WORKFLOW_VOLUME"
USER dev
CMD ["bash"]

FROM base AS agent
# The agent runs as the user who owns the store, so only this directory keeps it out.
RUN install -d -m 700 /var/lib/safe-workflow
COPY docker/entrypoint.sh /usr/local/bin/safe-workflow-entrypoint
WORKDIR /workspace
ENTRYPOINT ["/bin/bash", "/usr/local/bin/safe-workflow-entrypoint"]
CMD ["bash"]
