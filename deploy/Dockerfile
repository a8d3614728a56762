# From the repository's root: docker build --file deploy/Dockerfile --tag ledgerhook:0.2.0 .
FROM python:3.15-slim AS build
# With tracing: --build-arg 'EXTRAS=[tracing]'
ARG EXTRAS=
WORKDIR /source
COPY pyproject.toml requirements.lock README.md ./
COPY ledgerhook ledgerhook
RUN python -m venv /opt/ledgerhook \
    && /opt/ledgerhook/bin/pip install --no-cache-dir --constraint requirements.lock ".${EXTRAS}"

FROM python:3.15-slim
COPY --from=build /opt/ledgerhook /opt/ledgerhook
ENV PATH=/opt/ledgerhook/bin:$PATH
RUN useradd --uid 10001 --user-group --no-create-home ledgerhook
USER 10001:10001
EXPOSE 8080 9100
ENTRYPOINT ["ledgerhook"]
CMD ["serve", "--host", "0.0.0.0"]
