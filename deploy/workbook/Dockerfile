# The workbook for macOS and Windows. This image has never been built.
# docs/learner/install.md has the steps.
FROM debian:12-slim
RUN apt-get update && apt-get install -y --no-install-recommends \
        ca-certificates chromium gcc git libc6-dev python3 python3-pip socat tini \
    && rm -rf /var/lib/apt/lists/* && useradd --create-home learner
COPY . /opt/servinglab
RUN ln -s /opt/servinglab/servinglab /usr/local/bin/servinglab
USER learner
WORKDIR /home/learner
# The environments, the models and the learner's notebooks are all in here.
VOLUME /home/learner
EXPOSE 8888
ENTRYPOINT ["tini", "-g", "--", "bash", "/opt/servinglab/deploy/workbook/start.sh"]
