FROM python:3.11-slim

COPY pyproject.toml constraints.txt README.md /source/
COPY stream_learner /source/stream_learner
COPY consumers /source/consumers
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[fast]" \
    && rm -r /source \
    && useradd --create-home --uid 10001 learner

USER 10001
WORKDIR /home/learner
ENV NUMBA_CACHE_DIR=/home/learner/.cache/numba
EXPOSE 9464
ENTRYPOINT ["stream-learner"]
CMD ["--help"]
