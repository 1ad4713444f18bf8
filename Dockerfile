# NOT BUILT: no container engine was at hand where this was written. The commands that it starts
# are tested outside a container; see docs/how-to/deploy.md.

FROM python:3.11-slim-trixie AS build
WORKDIR /src
RUN python -m venv /opt/carbon && python -m venv /opt/build
COPY requirements/run.txt requirements/build.txt requirements/
RUN /opt/carbon/bin/pip install --no-cache-dir --no-deps --require-hashes -r requirements/run.txt \
 && /opt/build/bin/pip install --no-cache-dir --no-deps --require-hashes -r requirements/build.txt
COPY . .
RUN /opt/build/bin/pip wheel --no-deps --no-build-isolation --wheel-dir /wheel . \
 && /opt/carbon/bin/pip install --no-cache-dir --no-deps /wheel/*.whl

FROM python:3.11-slim-trixie
# pg_dump and pg_restore, for `carbon backup`. They must be no older than the server.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends postgresql-client \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --create-home carbon
COPY --from=build /opt/carbon /opt/carbon
# The home holds nothing that must outlive the container.
ENV PATH=/opt/carbon/bin:$PATH CARBON_HOME=/tmp/carbon PYTHONUNBUFFERED=1
USER 10001
WORKDIR /home/carbon
EXPOSE 8000
ENTRYPOINT ["carbon"]
CMD ["web", "--host=0.0.0.0"]
