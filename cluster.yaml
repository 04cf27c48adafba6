# A Roost cluster on AWS: `ray up cluster.yaml`, then `roost deploy`. See docs/deploying.md.
#
# First make a bucket and the machines' roles with aws-stack.yaml, and put that name for BUCKET.
# Put in your region's image ids, which `aws ssm get-parameter --name NAME` gives for these names:
#   UBUNTU_IMAGE  /aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id
#   GPU_IMAGE     /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
cluster_name: roost
max_workers: 14
idle_timeout_minutes: 10

provider:
  # Ray's own for AWS, except that `ray up` cannot terminate a head that has the only copy of Redis.
  type: external
  module: actors.provision.cluster.aws.Provider
  region: us-west-2
  cache_stopped_nodes: false
  # The app's port speaks plain HTTP, so only a load balancer in the VPC may reach it. The range
  # is that of AWS's default VPC. Ray adds SSH from anywhere, and all traffic between the nodes.
  security_group:
    GroupName: roost
    IpPermissions:
      - {FromPort: 8787, ToPort: 8787, IpProtocol: TCP, IpRanges: [{CidrIp: 172.31.0.0/16}]}

auth:
  ssh_user: ubuntu

file_mounts:
  ~/.roost-wheel: .wheel
  # Variables for every node, such as ROOST_REDIS_URL and ROOST_SECRET_KEY:
  # ~/.roost-node/.env: .env.cluster
# Ray has no defaults for an external provider. Its warnings of "empty legacy fields" are harmless.
cluster_synced_files: []
file_mounts_sync_continuously: false
initialization_commands: []

setup_commands:
  - &path grep -q roost-venv ~/.bashrc || echo 'export PATH=~/.roost-venv/bin:~/.local/bin:$PATH' >> ~/.bashrc
  # The region here is the bucket's.
  - &bucket sed -i /ROOST_STORAGE__URL/d ~/.bashrc && echo 'export ROOST_STORAGE__URL=s3://BUCKET/roost AWS_REGION=us-west-2' >> ~/.bashrc
  # `local` models need OpenMP's library, and `python_tool()` needs bubblewrap.
  # A new machine's first minutes may hold apt's locks.
  - &openmp dpkg -s libgomp1 bubblewrap >/dev/null || (cloud-init status --wait; sudo apt-get update && sudo apt-get install -y -o DPkg::Lock::Timeout=300 libgomp1 bubblewrap)
  - &uv command -v uv || curl -LsSf https://astral.sh/uv/install.sh | sh
  - &venv uv venv --allow-existing --python 3.12 ~/.roost-venv
  # Ray never deletes a file that it has copied, so an older wheel may be there too.
  - &roost uv pip install -p ~/.roost-venv --compile-bytecode --reinstall-package roost-agents "$(ls -t ~/.roost-wheel/*.whl | head -1)" boto3
# With `vllm` or `torch` models, the head and the `standby` nodes need their extras too.
# Give them the last command of the `gpu` nodes.
head_setup_commands: []
worker_setup_commands: []

# `roost_slot` is how many agents a node keeps awake in processes of their own: 15 for each GB.
head_node_type: head
available_node_types:
  head:
    resources: {roost_slot: 100}
    node_config: &keeps-redis
      InstanceType: m6i.xlarge
      ImageId: UBUNTU_IMAGE
      IamInstanceProfile: {Name: roost-head}
      BlockDeviceMappings:
        # Unless ROOST_REDIS_URL is set, this disk has a copy of all data. It outlives the machine.
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true, DeleteOnTermination: false}
  # These two keep replicas of Redis, and one of them takes over if the head is lost.
  standby:
    min_workers: 2
    max_workers: 2
    resources: {roost_slot: 100, roost_standby: 1}
    node_config: *keeps-redis
  cpu:
    min_workers: 0
    max_workers: 10
    resources: {roost_slot: 240}
    node_config:
      InstanceType: m6i.xlarge
      ImageId: UBUNTU_IMAGE
      IamInstanceProfile: {Name: roost-worker}
      BlockDeviceMappings:
        # The image's own 8 GB would not hold packages, local models and large databases' blocks.
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 100, VolumeType: gp3, Encrypted: true}
  gpu:
    min_workers: 0
    max_workers: 2
    resources: {roost_slot: 0}
    node_config:
      InstanceType: g6.xlarge
      ImageId: GPU_IMAGE
      IamInstanceProfile: {Name: roost-worker}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}
    # Ray runs a node type's commands in place of `setup_commands`, so they start with those.
    worker_setup_commands:
      - *path
      - *bucket
      - *openmp
      - *uv
      - *venv
      - *roost
      - uv pip install -p ~/.roost-venv "$(ls -t ~/.roost-wheel/*.whl | head -1)[vllm,image,transcribe]"

# These start Ray and its autoscaler, though `ray up` warns that it sees no `ray start` here.
head_start_ray_commands:
  - roost node start --head
worker_start_ray_commands:
  - roost node start --join $RAY_HEAD_IP
