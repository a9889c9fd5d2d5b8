FROM python:3.12-slim AS build
COPY . /source
RUN python -m venv /opt/taggant && /opt/taggant/bin/pip install --no-cache-dir /source

FROM python:3.12-slim
COPY --from=build /opt/taggant /opt/taggant
# A new volume takes the owner and mode of the folder that it covers.
RUN useradd --uid 10001 --create-home taggant && install -d -o taggant -m 700 /var/lib/taggant
USER taggant
ENV PATH=/opt/taggant/bin:$PATH TAGGANT_HOME=/var/lib/taggant
EXPOSE 8000
CMD ["taggant", "serve", "--host", "0.0.0.0"]
