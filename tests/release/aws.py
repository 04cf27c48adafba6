"""Runs aws-stack.yaml, `ray up cluster.yaml`, a deploy and `ray down` against moto, a mock of AWS.

    python -m tests.release.aws

Run it before a release. It needs root, sshd and, to install moto, the network. The rest runs in
namespaces with no way out, where each instance that moto starts is given a machine. Those machines
have Roost already; `node_setup.py` runs the commands that install it.
"""

import asyncio
import base64
import fnmatch
import json
import os
import subprocess
import sys
import urllib.parse
from pathlib import Path
from types import SimpleNamespace

import boto3
import platformdirs
import pytest
import yaml
from uv import find_uv_bin

from actors.storage.tiers.log import LOG
from tests.provision.cluster.kit import APP, MACHINES, PATIENCE, agent_on, call, machines, run_drill
from tests.provision.cluster.machines import (
    HOME,
    PORT,
    REPO,
    SHARED,
    Project,
    run_isolated,
    shell,
)
from tests.support.waiting import wait_until

BUCKET = "roost-objects"
NODE_KEY = "of-a-node"
AWS = {
    "AWS_ENDPOINT_URL": "http://10.77.0.254:5000",
    "AWS_ACCESS_KEY_ID": "of-the-operator",
    "AWS_SECRET_ACCESS_KEY": "secret",
    "AWS_EC2_METADATA_DISABLED": "true",
}
STACK = (REPO / "deploy/aws-stack.yaml").read_text()
REQUESTS = HOME / "requests.jsonl"


def install_moto():
    folder = platformdirs.user_cache_path("roost") / "moto"
    subprocess.run([find_uv_bin(), "venv", "-q", "--allow-existing", folder], check=True)
    install = ["pip", "install", "-q", "--no-config", "-p", folder, "moto[server]"]
    subprocess.run([find_uv_bin(), *install], check=True)
    return str(folder / "bin/moto_server")


def client(service):
    return boto3.client(service, region_name="us-west-2")


def start_moto(program):
    os.environ.update(AWS)
    recording = {"MOTO_ENABLE_RECORDING": "1", "MOTO_RECORDER_FILEPATH": str(REQUESTS)}
    with (HOME / "moto.log").open("w") as log:
        command = [program, "-H", "10.77.0.254"]
        subprocess.Popen(command, env=os.environ | recording, stdout=log, stderr=log)
    wait_until(lambda: "Running on" in (HOME / "moto.log").read_text(), PATIENCE)
    shell("ip address add 172.31.255.254/16 dev lan")
    values = {"Cluster": "roost", "Bucket": BUCKET}
    client("cloudformation").create_stack(
        StackName="roost",
        TemplateBody=STACK,
        Capabilities=["CAPABILITY_NAMED_IAM"],
        Parameters=[{"ParameterKey": k, "ParameterValue": v} for k, v in values.items()],
    )


def aws_project():
    """The shipped file, with a node of each type, and without the commands that download."""
    image = client("ec2").describe_images(Owners=["amazon"])["Images"][0]["ImageId"]
    text = (REPO / "cluster.yaml").read_text().replace("BUCKET", BUCKET)
    project = Project(APP, SimpleNamespace(address=""), [])
    config = yaml.safe_load(text.replace("UBUNTU_IMAGE", image).replace("GPU_IMAGE", image))
    project.config = config | {"file_mounts": {}, "auth": {"ssh_user": "root"}}
    config["provider"]["use_internal_ips"] = True
    exports = [each for each in config["setup_commands"] if "export" in each]
    project.config["setup_commands"] = exports
    for name, node_type in config["available_node_types"].items():
        node_type.pop("worker_setup_commands", None)
        if name != config["head_node_type"]:
            node_type["min_workers"] = node_type["min_workers"] or 1
    project.save()
    return project


def running_instances():
    running = [{"Name": "instance-state-name", "Values": ["pending", "running"]}]
    groups = client("ec2").describe_instances(Filters=running)["Reservations"]
    return {each["PrivateIpAddress"]: each for group in groups for each in group["Instances"]}


async def boot_instances(booted):
    while True:
        for address in sorted((await asyncio.to_thread(running_instances)).keys() - booted):
            shell(f"ssh-keygen -y -f {HOME}/.ssh/*.pem >> {SHARED}/key.pub")
            (machine,) = machines(1, **AWS | {"AWS_ACCESS_KEY_ID": NODE_KEY})
            machine.run("ip", "address", "add", f"{address}/16", "dev", "eth0")
            machine.address, machine.url = address, f"http://{address}:{PORT}"
            booted[address] = machine
        await asyncio.sleep(1)


async def until(condition):
    await asyncio.to_thread(wait_until, condition, 2 * PATIENCE)


def check_instances():
    ec2 = client("ec2")
    for each in running_instances().values():
        tags = {tag["Key"]: tag["Value"] for tag in each["Tags"]}
        volume = each["BlockDeviceMappings"][0]["Ebs"]["VolumeId"]
        (disk,) = ec2.describe_volumes(VolumeIds=[volume])["Volumes"]
        profile = each["IamInstanceProfile"]["Arn"].rpartition("/")[2]
        print(f"  {tags['ray-user-node-type']}: {profile}, {disk['Size']} GB")
        assert tags["ray-cluster-name"] == "roost" and disk["Encrypted"] and disk["Size"] >= 100
    (group,) = ec2.describe_security_groups(GroupNames=["roost"])["SecurityGroups"]
    opened = {
        (rule["FromPort"], source["CidrIp"])
        for rule in group["IpPermissions"]
        for source in rule["IpRanges"]
    }
    assert opened == {(22, "0.0.0.0/0"), (PORT, "172.31.0.0/16")}, opened


def check_the_autoscalers_calls():
    """Only the names of actions are compared. The policy's conditions are for AWS to judge."""
    policy = yaml.safe_load(STACK)["Resources"]["ScaleTheCluster"]["Properties"]["PolicyDocument"]
    allowed = [action for each in policy["Statement"] for action in each["Action"]]
    made = set()
    for request in map(json.loads, REQUESTS.read_text().splitlines()):
        signature = request["headers"].get("Authorization", "")
        if NODE_KEY in signature and (service := signature.split("/")[3]) != "s3":
            body = request["body"]
            body = base64.b64decode(body).decode() if request["body_encoded"] else body
            made.add(f"{service}:{urllib.parse.parse_qs(body)['Action'][0]}")
    print(f"  the nodes called {', '.join(sorted(made))}")
    assert "ec2:RunInstances" in made
    assert all(any(fnmatch.fnmatch(each, action) for action in allowed) for each in made)


def check_that_an_old_head_is_spared(project):
    """One from 0.1 has another `node_config`, and no replicas."""
    tags = {"ray-cluster-name": "roost", "ray-node-type": "head", "ray-launch-config": "old"}
    tagged = {"ResourceType": "instance", "Tags": [{"Key": k, "Value": v} for k, v in tags.items()]}
    image = project.config["available_node_types"]["head"]["node_config"]["ImageId"]
    ec2 = client("ec2")
    ec2.run_instances(ImageId=image, MinCount=1, MaxCount=1, TagSpecifications=[tagged])
    (before,) = running_instances().values()
    with pytest.raises(AssertionError, match="the only copy of the data"):
        project.up()
    assert [each["InstanceId"] for each in running_instances().values()] == [before["InstanceId"]]
    ec2.terminate_instances(InstanceIds=[before["InstanceId"]])
    print("  `ray up` spared an old head")


async def drill():
    project, booted = aws_project(), {}
    check_that_an_old_head_is_spared(project)
    types = project.config["available_node_types"].values()
    expected = 1 + sum(each.get("min_workers", 0) for each in types)
    booting = asyncio.create_task(boot_instances(booted))
    await asyncio.to_thread(project.up)
    head = MACHINES[0]

    def is_up(machine):
        return Path(f"/proc/{machine.first.pid}/root{HOME}/.roost-node/ready").exists()

    await until(lambda: len(MACHINES) == expected and all(map(is_up, MACHINES)))
    print(await asyncio.to_thread(project.run, "roost", "deploy"))
    await until(lambda: sum(each.listens(PORT) for each in MACHINES) == expected - 1)
    worker = next(each for each in MACHINES[1:] if each.listens(PORT))
    assert await call(head, f"counter/{await agent_on(worker, head, 'a')}", "increment") == 1
    s3 = client("s3")

    def keys():
        return [each["Key"] for each in s3.list_objects_v2(Bucket=BUCKET).get("Contents", [])]

    await until(lambda: any(f"/{LOG}" in key for key in keys()))
    print(f"  the bucket has {len(keys())} objects")
    check_instances()
    check_the_autoscalers_calls()
    booting.cancel()
    await asyncio.to_thread(project.run, "ray", "down", "-y", "cluster.yaml")
    assert not running_instances()


def main():
    if len(sys.argv) == 1:
        sys.argv.append(install_moto())
    run_isolated("tests.release.aws")
    start_moto(sys.argv[1])
    run_drill(drill())


if __name__ == "__main__":
    main()
