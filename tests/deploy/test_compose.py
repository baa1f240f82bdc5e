"""The Compose stack and its Kubernetes twin: checked by their own tools, and run as processes."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import httpx
import kubernetes_validate
import pytest
import s3fs
import yaml

from services import BIN, free_port, program, started, wait_for

DEPLOY = Path(__file__).parents[2] / "deploy"
SECRETS = {
    "S3_ACCESS_KEY": "dummy-access-key",
    "S3_SECRET_KEY": "dummy-secret-key",
    "POSTGRES_PASSWORD": "dummy",
    "PREFECT_AUTH": "a:b",
    "GABORFLOW_TOKEN": "dummy-token",
}


def compose(**variables):
    command = [program("docker-compose"), "-f", DEPLOY / "compose.yaml", "config", "--format", "json"]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_compose_needs_its_secrets_and_keeps_dask_private():
    for secret in SECRETS:
        assert secret in compose(**SECRETS | {secret: ""}).stderr
    services = json.loads(compose(**SECRETS).stdout)["services"]
    assert {(name, port["host_ip"]) for name, each in services.items() for port in each.get("ports", [])} == {
        ("prefect", "127.0.0.1"),
        ("s3", "127.0.0.1"),
        ("service", "127.0.0.1"),
    }
    assert "-ip.bind=127.0.0.1" in services["store"]["command"]
    assert not any("0.0.0.0" in argument for argument in services["store"]["command"])
    assert all(int(each["user"]) > 0 for each in services.values())
    assert [name for name, each in services.items() if "healthcheck" not in each] == ["bucket"]


def test_kubernetes_has_valid_manifests_with_the_same_commands():
    manifests = list(
        yaml.safe_load_all(subprocess.check_output([program("kubectl"), "kustomize", DEPLOY / "kubernetes"]))
    )
    for manifest in manifests:
        kubernetes_validate.validate(manifest, kubernetes_validate.utils.latest_version(), strict=True)
    pods = [each["spec"]["template"]["spec"] for each in manifests if "template" in each["spec"]]
    assert all(pod["securityContext"]["runAsNonRoot"] and "readinessProbe" in pod["containers"][0] for pod in pods)
    containers = {
        each["name"]: (each["image"], each.get("command", []))
        for pod in pods
        for each in pod["containers"] + pod.get("initContainers", [])
    }
    services = json.loads(compose(**SECRETS).stdout)["services"]
    assert containers == {
        name: (each["image"], (each["entrypoint"] or []) + (each["command"] or [])) for name, each in services.items()
    }


def start_postgres(port, stack):
    """What the postgres image does. The server will not run as root."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    user = {"user": "nobody", "cwd": folder} if os.geteuid() == 0 else {}
    if user:
        shutil.chown(folder, "nobody")
    subprocess.run(
        [program("initdb"), "-U", "prefect", "-E", "UTF8", "--no-sync", folder / "data"],
        check=True,
        capture_output=True,
        **user,
    )
    stack.enter_context(
        started(program("postgres"), "-D", folder / "data", "-h", "127.0.0.1", "-p", port, "-k", folder, **user)
    )
    wait_for(
        lambda: (
            subprocess.run(
                [program("createdb"), "-h", "127.0.0.1", "-p", port, "-U", "prefect", "prefect"], capture_output=True
            ).returncode
            == 0
        )
    )


@pytest.mark.timeout(400)
def test_the_stacks_own_commands_train_on_a_schedule_and_serve_the_model(faces, tmp_path, stack):
    used = ("4200", "5432", "8000", "8080", "8333", "8334", "8786", "8787", "8790", "8888", "9333")
    ports = {port: str(free_port()) for port in used}
    text = re.sub(
        r"0\.0\.0\.0|(?<=[/@])(postgres|s3|prefect|scheduler)(?=:\d)",
        "127.0.0.1",
        compose(**SECRETS).stdout,
    ).replace("--cron=0 3 * * *", "--interval=5s")
    text = re.sub(rf'(?<!"target": )\b({"|".join(ports)})\b', lambda port: ports[port[0]], text).replace(
        "-dir=/data", f"-dir={tmp_path}"
    )
    services = json.loads(text)["services"]
    home = {"PREFECT_HOME": str(tmp_path / "home"), "PATH": f"{BIN}:{os.environ['PATH']}"}

    def succeeds(name, command):
        environment = os.environ | home | services[name].get("environment", {})
        return (
            subprocess.run(
                [program(command[0]), *command[1:]], env=environment, cwd=tmp_path, capture_output=True
            ).returncode
            == 0
        )

    start_postgres(ports["5432"], stack)
    for name in ("postgres", "s3", "store", "bucket", "prefect", "scheduler", "worker", "trainer", "service"):
        command = (services[name]["entrypoint"] or []) + (services[name]["command"] or [])
        if name == "bucket":
            wait_for(lambda command=command: succeeds("bucket", command))
            s3fs.S3FileSystem(endpoint_url=f"http://127.0.0.1:{ports['8333']}").put(
                f"{faces}/", "gaborflow/faces/", recursive=True
            )
            continue
        if command:
            environment = home | services[name].get("environment", {})
            stack.enter_context(
                started(program(command[0]), *command[1:], env=environment, cwd=tmp_path, log=tmp_path / f"{name}.log")
            )
        if name != "s3":  # the relay is healthy only once the store is
            wait_for(lambda name=name: succeeds(name, services[name]["healthcheck"]["test"][1:]), pause=0.5)

    trainer = home | services["trainer"]["environment"]
    assert httpx.post(f"{trainer['PREFECT_API_URL']}/flows/filter").status_code == 401
    assert httpx.get(f"{trainer['AWS_ENDPOINT_URL']}/gaborflow/faces/p1/1.png").status_code == 403
    assert succeeds("trainer", ["prefect", "work-pool", "create", "gaborflow", "--type", "process"])
    assert succeeds(
        "trainer", ["prefect", "--no-prompt", "deploy", "--prefect-file", str(DEPLOY / "prefect.yaml"), "--all"]
    )
    identify, probe = f"http://127.0.0.1:{ports['8000']}/identify", {"image": (faces / "p2/1.png").read_bytes()}
    assert httpx.post(identify, files=probe).status_code == 401
    answer = httpx.post(identify, files=probe, headers={"Authorization": "Bearer dummy-token"}, timeout=60)
    assert answer.json()["results"][0]["label"] == "p2"
