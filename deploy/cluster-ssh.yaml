# A Roost cluster on machines that you reach by SSH. Save it beside the app as cluster.yaml, and
# put in your addresses and key. See docs/deploying.md.
cluster_name: roost

provider:
  type: local
  # With three machines or more, any one of them may be lost.
  head_ip: 10.0.0.1
  worker_ips: [10.0.0.2, 10.0.0.3]

auth:
  ssh_user: ubuntu
  ssh_private_key: ~/.ssh/id_ed25519

file_mounts:
  ~/.roost-wheel: .wheel
  # Variables for every node, such as ROOST_REDIS_URL and ROOST_SECRET_KEY:
  # ~/.roost-node/.env: .env.cluster

setup_commands:
  - grep -q roost-venv ~/.bashrc || echo 'export PATH=~/.roost-venv/bin:~/.local/bin:$PATH' >> ~/.bashrc
  - command -v uv || curl -LsSf https://astral.sh/uv/install.sh | sh
  - uv venv --allow-existing --python 3.12 ~/.roost-venv
  # Ray never deletes a file that it has copied, so an older wheel may be there too.
  - uv pip install -p ~/.roost-venv --compile-bytecode --reinstall-package roost-agents "$(ls -t ~/.roost-wheel/*.whl | head -1)"

# These start Ray and its autoscaler, though `ray up` warns that it sees no `ray start` here.
head_start_ray_commands:
  - roost node start --head
worker_start_ray_commands:
  - roost node start --join $RAY_HEAD_IP
