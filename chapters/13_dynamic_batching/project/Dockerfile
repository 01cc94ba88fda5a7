# This image has never been built. It has NVIDIA's native backends; add `--gpus all` for a GPU.
# A Blackwell card needs a later release: --build-arg RELEASE=25.06
ARG RELEASE=24.10
FROM nvcr.io/nvidia/tritonserver:$RELEASE-py3
COPY models /models
EXPOSE 8000 8001 8002
CMD ["tritonserver", "--model-repository", "/models"]
