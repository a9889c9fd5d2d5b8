# The Python that the tests run on.
FROM python:3.11-slim AS dependencies
# Only this file comes first, so that a change to the source does not download torch again.
COPY pyproject.toml /source/
RUN python -c "import tomllib; project = tomllib.load(open('/source/pyproject.toml', 'rb'))['project']; print(*project['dependencies'], *project['optional-dependencies']['transformers'], sep='\n')" > /tmp/requirements.txt \
    && python -m venv /opt/taggant \
    && /opt/taggant/bin/pip install --no-cache-dir --requirement /tmp/requirements.txt

FROM dependencies
COPY . /source
RUN /opt/taggant/bin/pip install --no-cache-dir --no-deps /source
# A new volume takes the owner and mode of the folder that it covers.
RUN useradd --uid 10001 --create-home taggant && install -d -o taggant -m 700 /var/lib/taggant /secrets /backups
USER taggant
ENV PATH=/opt/taggant/bin:$PATH TAGGANT_HOME=/var/lib/taggant
EXPOSE 8000
CMD ["taggant", "serve", "--host", "0.0.0.0"]
