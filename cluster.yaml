# A nightly cluster on AWS for Ray's launcher: `ray up cluster.yaml`. Fill in each REPLACE first.
# It is checked against Ray's schema, and has never been run on a cloud. docs/cluster.md explains it.
cluster_name: lsegment
max_workers: 16
idle_timeout_minutes: 5

# `ray up` sends your ~/.ray/auth_token to the nodes, and Ray then demands it of every caller.
auth_mode: token

provider:
  type: aws
  region: us-east-1
  use_internal_ips: true # No node has a public address. Run `ray up` from inside the VPC.
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config:
      <<: &node
        ImageId: ami-REPLACE # Ubuntu with NVIDIA's driver, Python 3.11 or later, and its venv module.
        SubnetIds: [subnet-REPLACE] # A private subnet.
        # Without a group of your own, the launcher makes one that opens SSH to the world. Allow all traffic
        # within the group, and port 22 from the machine that runs `ray up`.
        SecurityGroupIds: [sg-REPLACE]
        MetadataOptions: { HttpTokens: required }
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: { VolumeSize: 200, VolumeType: gp3, Encrypted: true }
      InstanceType: m7i.2xlarge
      IamInstanceProfile: { Name: REPLACE-head } # May start and stop workers, and use the buckets.
  gpu:
    min_workers: 0
    max_workers: 16
    resources: { CPU: 8, GPU: 1 }
    node_config:
      <<: *node
      InstanceType: g6.2xlarge
      IamInstanceProfile: { Name: REPLACE-worker } # May use the buckets, and nothing else.
      InstanceMarketOptions: { MarketType: spot } # Delete this line for on-demand machines.

file_mounts:
  ~/lsegment: .
rsync_exclude: [.git, .venv, .tools, runs]
rsync_filter: [.gitignore]

setup_commands:
  - test -d ~/venv || python3 -m venv ~/venv
  - ~/venv/bin/pip install --quiet ~/lsegment boto3
  - grep -q venv/bin ~/.bashrc || sed -i '1i export PATH=~/venv/bin:$PATH' ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

# The dashboard and job server stay on loopback: `ray dashboard cluster.yaml` tunnels to them over SSH.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
