# One image for the head and the workers. From a clone:
#   docker build -f cluster/deploy/Dockerfile -t REGISTRY/retainrl:0.1.0 .
# vLLM 0.32 is built for CUDA 13.0, and compiles some kernels at run time, hence the devel image.
FROM nvidia/cuda:13.0.1-devel-ubuntu24.04

# KubeRay's probes use wget, and Ray's cluster launcher rsync and ssh.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        ca-certificates openssh-client python3-dev python3-venv rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH

# boto3 is for the launcher's autoscaler. It is resolved along with s3fs, which limits its version.
RUN --mount=type=bind,target=/source,rw pip install --no-cache-dir "/source[vllm,s3]" boto3

ENV RAY_AUTH_MODE=token \
    RAY_JOB_STOP_WAIT_TIME_S=900 \
    RAY_USAGE_STATS_ENABLED=0 \
    VLLM_NO_USAGE_STATS=1

# The image's own user, ubuntu. The launcher mounts the token as the host's user of the same number.
USER 1000:1000
WORKDIR /home/ubuntu
CMD ["retainrl", "--help"]
