# A standing cluster on AWS, for `retainrl submit`. Replace the words in capitals, then:
#   ray up launcher.yaml
#   ray dashboard launcher.yaml      # an SSH tunnel to http://127.0.0.1:8265
cluster_name: retainrl
max_workers: 1

# `ray up` copies ~/.ray/auth_token to the nodes, and makes one if there is none.
auth_mode: token

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: REGISTRY/retainrl:0.1.0
  container_name: retainrl
  run_options:
    - --shm-size=256g
    - --ulimit nofile=65536:65536
    - --env-file /home/ubuntu/retainrl.env

# Secrets are NAME=VALUE lines in a SecureString parameter, which each node reads with its own role.
initialization_commands:
  - >-
    umask 077 && aws ssm get-parameter --region us-east-1 --name /retainrl/environment --with-decryption
    --query Parameter.Value --output text > /home/ubuntu/retainrl.env

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config: &machine
      InstanceType: r6i.8xlarge  # smaller ones keep up this disk speed only in bursts
      # One with Docker, the AWS CLI and NVIDIA's driver and container toolkit.
      ImageId: AMI
      IamInstanceProfile: {Name: HEAD_PROFILE}
      # A group that admits its own members, and SSH from your address. Ray's own admits SSH from anywhere.
      SecurityGroupIds: [SECURITY_GROUP]
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          # Each save of an 8B model writes 107 GiB, which takes 15 minutes at gp3's default of 125 MiB/s.
          Ebs: {VolumeSize: 1000, VolumeType: gp3, Throughput: 1000, Iops: 16000, Encrypted: true}
  gpu:
    min_workers: 1
    max_workers: 1
    resources: {}
    node_config:
      <<: *machine
      InstanceType: p5.48xlarge
      IamInstanceProfile: {Name: WORKER_PROFILE}

# Left out, these would install a nightly Ray over the image's.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
