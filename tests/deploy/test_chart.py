import json
import re
import shlex
import tomllib
from contextlib import suppress
from importlib.metadata import version

import httpx2
import kubernetes_validate
import pytest
import yaml

from tests.support.containers import DEPLOY, ROOT, container, create_topics, instruction, tool, wait_for
from tests.support.pipelines import post
from tests.support.servers import PATIENCE, committed, produce, read_reports
from ufaformer.bundle import Bundle
from ufaformer_worker.local import HOST, free_port

CHART = DEPLOY / "helm"
MANUAL = (ROOT / "docs/operations.md").read_text("utf-8")
VOLUME = {"persistentVolumeClaim": {"claimName": "models"}}
TRAIN = ["--from", "/models/bundle", "--train", "/data/posts.jsonl", "--max-steps", 1, "--output", "/models/new"]
EVERYTHING = yaml.safe_load(re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1]) | {
    "modelVolume": VOLUME,
    "imagePullSecrets": [{"name": "registry"}],
    "nodeSelector": {"pool": "gpu"},
    "tolerations": [{"key": "gpu", "operator": "Exists"}],
    "replay": {"args": ["--to-topic", "replayed"]},
    "train": {"args": TRAIN, "gpus": 2, "dataVolume": VOLUME},
}
CUSTOM = {"ScaledObject", "PodMonitor", "PrometheusRule"}  # kubernetes-validate has no schemas for these


def helm(*words, check=True, **values):
    return tool("helm", *words, CHART, "--values", "-", input=json.dumps({"model": "starter"} | values), check=check)


def render(**values):
    """{"Kind/name": object}, with no hash in a job's name."""
    objects = filter(None, yaml.safe_load_all(helm("template", "mod", "--namespace", "trust", **values).stdout))
    return {re.sub(r"-\w{8}$", "", f"{each['kind']}/{each['metadata']['name']}"): each for each in objects}


def pod(owner):
    return owner["spec"]["template"]["spec"]


def settings(objects):
    return tomllib.loads(objects["ConfigMap/mod"]["data"]["settings.toml"])


@pytest.fixture(scope="module")
def everything():
    return render(**EVERYTHING)


@pytest.mark.parametrize(("values", "count"), [({}, 3), (EVERYTHING, 9)], ids=["defaults", "everything"])
def test_the_chart_lints_and_its_manifests_validate(values, count):
    helm("lint", "--strict", **values)
    objects = render(**values)
    assert len(objects) == count
    for each in objects.values():
        if each["kind"] not in CUSTOM:
            for release in ("1.25", "1.35"):
                kubernetes_validate.validate(each, release, strict=True)


def test_the_manuals_commands_render(tmp_path):
    (tmp_path / "deploy").symlink_to(DEPLOY)
    (tmp_path / "values.yaml").write_text(re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1])
    lines = re.findall(r"^helm upgrade --install (.*)", MANUAL.replace("\\\n", ""), re.MULTILINE)
    outputs = [tool("helm", "template", *shlex.split(line), cwd=tmp_path).stdout for line in lines]
    assert [output.count("kind: Job") for output in outputs] == [0, 0, 1, 1]


def test_the_chart_has_the_packages_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["appVersion"] == version("ufaformer")
    assert pod(render()["Deployment/mod"])["containers"][0]["image"] == f"ufaformer:{chart['appVersion']}"


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"model": ""}, "--set model="),
        ({"model": "/models/serving"}, "needs modelVolume"),
        ({"replicaCount": 2}, "replicaCount"),
        ({"gpus": 2}, "gpus"),
        ({"settings": {"input-topic": "other"}}, "input-topic"),
        ({"settings": {"monitor_port": 1}}, "set by the chart"),
        ({"settings": {"sasl_password": "hunter2"}}, "UFAFORMER_SASL_PASSWORD"),
        ({"settings": {"redis_url": "redis://:hunter2@redis"}}, "UFAFORMER_REDIS_URL"),
        ({"env": {"UFAFORMER_GROUP": "other"}}, "give settings.group"),
        ({"autoscaling": {"enabled": True, "minReplicas": 13}}, "the 12 pods"),
        ({"autoscaling": {"enabled": True}, "settings": {"security_protocol": "SSL"}}, "TriggerAuthentication"),
        ({"replay": {"args": ["--since", "1d"]}}, "needs --to-topic"),
        ({"train": {"args": TRAIN}}, "modelVolume"),
        ({"train": {"args": ["--output", "/tmp/new"]}, "modelVolume": VOLUME}, "--output under /models/"),
    ],
)
def test_values_that_cannot_work_or_would_leak_are_refused(values, cause):
    done = helm("template", check=False, **values)
    assert done.returncode == 1
    assert cause in done.stderr
    assert "hunter2" not in done.stderr


def test_settings_reach_the_worker_as_they_were_written():
    given = {
        "post_filter": "kind == 'post' && \"a: b\" < `3` # ü\n",
        "cache_ttl": 10_000_000,
        "batch_wait_ms": 2.5,
        "text_is_html": True,
        "allow_host": ["*.internal"],
        "pass_field": {"Author.id": "user.id"},
        "threads": 7,
    }
    read = settings(render(settings=given))
    assert json.dumps([read[key] for key in given]) == json.dumps([*given.values()])


def test_a_gpu_is_asked_for_and_insisted_on_by_default():
    on_gpu, on_cpu = render(), render(gpus=0)
    assert settings(on_gpu) == settings(on_cpu) | {"device": "cuda"}
    gpu, cpu = (pod(objects["Deployment/mod"]) for objects in (on_gpu, on_cpu))
    assert gpu["containers"][0]["resources"]["limits"].pop("nvidia.com/gpu") == "1"
    assert gpu == cpu  # so the pod that is run below stands for both


def test_scaling_threads_and_the_drain_period_follow_the_settings():
    given = {"input_topic": "in", "group": "g", "start": "latest", "processes": 4, "drain_seconds": 100}
    objects = render(settings=given, cpus=9, autoscaling={"enabled": True, "partitions": 10})
    scaler, workers = objects["ScaledObject/mod"]["spec"], objects["Deployment/mod"]
    trigger = scaler["triggers"][0]["metadata"]
    assert [trigger[key] for key in ("topic", "consumerGroup", "offsetResetPolicy")] == ["in", "g", "latest"]
    assert trigger["excludePersistentLag"] == "true"
    assert (scaler["scaleTargetRef"]["name"], scaler["maxReplicaCount"]) == ("mod", 3)
    assert "replicas" not in workers["spec"]
    assert pod(workers)["terminationGracePeriodSeconds"] == 130
    assert settings(objects)["threads"] == 2


def test_changed_settings_restart_the_workers_but_rerun_no_job(everything):
    changed = render(**EVERYTHING | {"settings": EVERYTHING["settings"] | {"batch_size": 8}})
    assert changed["Deployment/mod"]["spec"]["template"] != everything["Deployment/mod"]["spec"]["template"]
    assert changed["Job/mod-replay"] == everything["Job/mod-replay"]
    another = render(**EVERYTHING | {"replay": {"args": ["--to-topic", "other"]}})
    assert another["Job/mod-replay"]["metadata"]["name"] != everything["Job/mod-replay"]["metadata"]["name"]


def test_every_pod_is_restricted_and_only_workers_are_selected(everything):
    selectors = [everything[f"{kind}/mod"]["spec"]["selector"] for kind in ("PodDisruptionBudget", "PodMonitor")]
    for name in ("Deployment/mod", "Job/mod-replay", "Job/mod-train"):
        spec, labels = pod(everything[name]), everything[name]["spec"]["template"]["metadata"]["labels"]
        assert "{runAsUser}:{runAsGroup}".format(**spec["securityContext"]) == instruction("USER")
        assert spec["enableServiceLinks"] is spec["automountServiceAccountToken"] is False
        [only] = spec["containers"]
        assert only["securityContext"]["readOnlyRootFilesystem"]
        assert {mount["name"] for mount in only["volumeMounts"]} == {volume["name"] for volume in spec["volumes"]}
        for selector in selectors:
            assert (selector["matchLabels"].items() <= labels.items()) == name.startswith("Deployment")


def test_a_release_alerts_on_its_own_workers(everything, tmp_path):
    (tmp_path / "rules.yaml").write_text(rules := yaml.safe_dump(everything["PrometheusRule/mod"]["spec"], width=999))
    tool("promtool", "check", "rules", tmp_path / "rules.yaml")
    assert set(re.findall(r'job=\\?"([\w/]+)', rules)) == {"trust/mod"}
    assert everything["ConfigMap/mod-dashboard"]["data"] == {
        "ufaformer.json": (CHART / "files/dashboard.json").read_text()
    }


def test_torchrun_understands_the_job_for_several_gpus(everything):
    from torch.distributed.run import parse_args

    [only] = pod(everything["Job/mod-train"])["containers"]
    parsed = parse_args(only["command"][1:] + only["args"])
    assert (parsed.nproc_per_node, parsed.module, parsed.training_script) == ("2", True, "ufaformer")
    assert parsed.training_script_args == ["train", *map(str, TRAIN)]


@pytest.fixture
def start(bundle_dir, cache_volume, tmp_path):
    """start(objects, name) runs that object's pod. Its volumes are the folders of tmp_path with their names."""
    (tmp_path / "cache").symlink_to(cache_volume)
    Bundle.open(bundle_dir).copy_to(tmp_path / "models/bundle", note="")

    def start(objects, name, **addresses):
        [only] = pod(objects[name])["containers"]
        assert "command" not in only
        mounts = {mount["mountPath"]: tmp_path / mount["name"] for mount in only["volumeMounts"]}
        for folder in mounts.values():
            folder.mkdir(exist_ok=True)
        for file, text in objects["ConfigMap/mod"]["data"].items() if "/etc/ufaformer" in mounts else ():
            (mounts["/etc/ufaformer"] / file).write_text(text)
        env = {variable["name"]: variable["value"] for variable in only["env"]}
        return container(tmp_path / "log", mounts, env, [addresses.get(word, word) for word in only["args"]])

    return start


def test_the_charts_worker_passes_its_probes_and_its_replay_job_agrees_with_it(start, broker):
    given = {"bootstrap_servers": broker, "pass_field": {"Author": "by"}, "omit_status": ["not_applicable"]}
    replay = {"args": ["--since", "1d", "--to-topic", "replayed"]}
    objects = render(model="/models/bundle", modelVolume=VOLUME, gpus=0, cpus=1, settings=given, replay=replay)
    create_topics(broker, dict.fromkeys(("posts", "ufaformer-reports", "ufaformer-dead-letters", "replayed"), 1))
    produce(broker, "posts", [post(0, by="ada")])
    [only], port = pod(objects["Deployment/mod"])["containers"], free_port()
    ports = {each["name"]: str(each["containerPort"]) for each in only["ports"]}

    def passes(probe):
        request = only[probe]["httpGet"]
        assert ports[request["port"]] in only["args"]
        with suppress(httpx2.TransportError):
            return httpx2.get(f"http://{HOST}:{port}{request['path']}", trust_env=False).is_success

    with start(objects, "Deployment/mod", **{"0.0.0.0": HOST, ports["monitor"]: str(port)}) as process:
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            wait_for(process, lambda probe=probe: passes(probe), probe)
        [report] = read_reports(broker, "ufaformer-reports", 1)
        process.terminate()
        assert process.wait(pod(objects["Deployment/mod"])["terminationGracePeriodSeconds"]) == 0
    assert (report["status"], report["fields"]) == ("scored", {"Author": "ada"})
    assert committed(broker, "ufaformer", "posts") == {0: 1}

    with start(objects, "Job/mod-replay") as process:
        assert process.wait(PATIENCE) == 0
    [again] = read_reports(broker, "replayed", 1)
    assert (again["report_id"], again["score"]) == (report["report_id"], report["score"])


def test_the_training_job_leaves_a_bundle_on_the_volume(start, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/posts.jsonl").write_text("\n".join(json.dumps(post(n, manipulated=n > 3)) for n in range(8)))
    objects = render(modelVolume=VOLUME, train={"args": TRAIN, "dataVolume": VOLUME, "gpus": 0, "cpus": 1})
    with start(objects, "Job/mod-train") as process:
        assert process.wait(PATIENCE) == 0
    new, old = (Bundle.open(tmp_path / "models" / name) for name in ("new", "bundle"))
    assert new.weights_id != old.weights_id
