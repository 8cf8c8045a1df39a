"""Drives the cluster that rest.rs has prepared, where the apps "done" and "broken" have ended."""

import os
import time
from pathlib import Path

from yarn_api_client import ResourceManager
from yarn_api_client.errors import APIError


def connect(token):
    def bearer(request):
        request.headers["Authorization"] = f"Bearer {token}"
        return request

    return ResourceManager([os.environ["URL"]], auth=bearer)


def refusal(call, *arguments):
    try:
        call(*arguments)
    except APIError as error:
        return str(error)
    raise AssertionError(f"{call.__name__} was not refused")


def wait_until(condition):
    deadline = time.monotonic() + 100
    while not condition():
        assert time.monotonic() < deadline, rm.cluster_applications().data
        time.sleep(0.05)


def names(**filters):
    return [
        app["name"] for app in rm.cluster_applications(**filters).data["apps"]["app"]
    ]


rm, guest = connect(os.environ["TOKEN"]), connect(os.environ["GUEST"])

assert rm.cluster_information().data["clusterInfo"]["haState"] == "ACTIVE"
[node] = rm.cluster_nodes(states=["RUNNING"]).data["nodes"]["node"]
assert rm.cluster_node(node["id"]).data["node"]["totalResource"] == {
    "memory": 2048,
    "vCores": 2,
}
assert rm.cluster_nodes(states=["NEW"]).data["nodes"]["node"] == []

script = Path("master.sh").absolute()
script.write_text('echo "$GREETING" >"$1"; exec sleep 600')
new = rm.cluster_new_application().data
app = new["application-id"]
assert new["maximum-resource-capability"] == {"memory": 2048, "vCores": 2}
file = {
    "resource": script.as_uri(),
    "type": "FILE",
    "visibility": "APPLICATION",
    "size": script.stat().st_size,
    "timestamp": str(script.stat().st_mtime_ns // 1_000_000),
}
greeting = Path("greeting").absolute()
submission = {
    "application-id": app,
    "application-name": "by REST",
    "application-type": "SHELL",
    "application-tags": {"tag": ["Nightly"]},
    "queue": "etl",
    "resource": {"memory": 1024, "vCores": 1},
    "am-container-spec": {
        "local-resources": {"entry": [{"key": "master.sh", "value": file}]},
        "environment": {"entry": [{"key": "GREETING", "value": "hello"}]},
        "commands": {"command": f"sh master.sh {greeting}"},
    },
}
too_large = submission | {"resource": {"memory": 1 << 20, "vCores": 1}}
assert "no node can give" in refusal(rm.cluster_submit_application, too_large)
# One that is sent again is still one app.
rm.cluster_submit_application(submission)
rm.cluster_submit_application(submission)
wait_until(lambda: greeting.exists() and greeting.read_text() == "hello\n")

assert names() == ["by REST", "broken", "done"]
assert names(limit=2) == ["by REST", "broken"]
assert names(limit=1, final_status="SUCCEEDED") == ["done"]
assert names(states=["ACCEPTED", "RUNNING"]) == names(queue="etl") == ["by REST"]
assert (
    names(application_types=["shell"])
    == names(application_tags=["nightly"])
    == ["by REST"]
)
assert names(final_status="FAILED") == names(name="broken") == ["broken"]
assert names(user="guest") == names(started_time_end=1) == []
assert names(finished_time_begin=1) == ["broken", "done"]
statistics = rm.cluster_application_statistics(["ACCEPTED"], ["SHELL"]).data
assert statistics["appStatInfo"]["statItem"] == [
    {"state": "ACCEPTED", "type": "shell", "count": 1}
]

wait_until(lambda: rm.cluster_metrics().data["clusterMetrics"]["allocatedMB"] == 1024)
metrics = rm.cluster_metrics().data["clusterMetrics"]
assert (metrics["appsCompleted"], metrics["appsFailed"], metrics["activeNodes"]) == (
    1,
    1,
    1,
)
queue = rm.cluster_scheduler_queue("etl")
assert (queue["absoluteCapacity"], queue["usedCapacity"], queue["numApplications"]) == (
    25,
    200,
    1,
)
assert rm.cluster_queue_partition(queue, "")["absoluteUsedCapacity"] == 50

[attempt] = rm.cluster_application_attempts(app).data["appAttempts"]["appAttempt"]
ids = (app, attempt["appAttemptId"])
assert attempt["nodeId"] == node["id"]
assert rm.cluster_application_attempt_info(*ids).data == attempt
[master] = rm.cluster_application_attempt_containers(*ids).data["container"]
assert (master["containerId"], master["allocatedMB"]) == (attempt["containerId"], 1024)
found = rm.cluster_application_attempt_container_info(*ids, master["containerId"]).data
assert found["containerState"] == "RUNNING"

rm.cluster_change_application_queue(app, "default")
rm.cluster_change_application_priority(app, 7)
assert rm.cluster_get_application_queue(app).data == {"queue": "root.default"}
assert rm.cluster_get_application_priority(app).data == {"priority": 7}

assert {app["name"] for app in guest.cluster_applications().data["apps"]["app"]} == {""}
assert "403" in refusal(guest.cluster_application, app)
assert "403" in refusal(guest.cluster_application_kill, app)
assert "401" in refusal(connect("forged").cluster_metrics)

rm.cluster_application_kill(app)
wait_until(lambda: rm.cluster_application_state(app).data == {"state": "KILLED"})
assert rm.cluster_application(app).data["app"]["finalStatus"] == "KILLED"
