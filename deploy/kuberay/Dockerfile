# From the repository's root: docker build -f deploy/kuberay/Dockerfile -t servinglab-sentiment:1 .
FROM rayproject/ray:2.60.1-py312-cpu
# The default build of PyTorch brings several GB of CUDA libraries, so it comes from the CPU index.
RUN pip install --no-cache-dir --index-url https://download.pytorch.org/whl/cpu torch==2.13.0+cpu \
    && pip install --no-cache-dir transformers==5.27.1
COPY helpers/servinglab/apps/sentiment.py /srv/app/
ENV PYTHONPATH=/srv/app RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=""
# Without this file, Ray asks cloud metadata addresses which provider it runs on.
RUN echo 'provider: {type: local}' > "$HOME/ray_bootstrap_config.yaml"
