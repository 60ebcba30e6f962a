"""The scheduler's health over the events websocket, and its heartbeats in steps."""

from tests.support.streams import Socket


def test_health_comes_only_to_those_who_ask(shared):
    with Socket(shared, "/events?health=true") as asking, Socket(shared, "/events?type=pool") as other:
        first = asking.read()
        assert (first["type"], first["condition"]) == ("health", "healthy")
        asking.read_until(lambda message: message["heartbeat"]["at"] != first["heartbeat"]["at"])
        shared.call("POST", "/pools", {"name": "later", "slots": 1}, 201)
        assert other.read()["type"] == "pool"
    with Socket(shared, "/events?health=true") as again:
        assert again.read()["at"] != first["at"]


def test_steps_keep_each_peak_and_every_gap(shared):
    shared.sql(
        """
        INSERT INTO heartbeat (at, lag_seconds, running)
        SELECT date_trunc('hour', now()) - interval '3 hours' + n * interval '1 s', (n = 70)::integer, n
        FROM generate_series(0, 179) n WHERE n NOT BETWEEN 130 AND 139
        """
    )
    timeline = shared.get("/monitor/heartbeats?last_seconds=86400&step_seconds=60")
    peaks = [(beat["loop_lag_seconds"], beat["running_tasks"]) for beat in timeline["heartbeats"]]
    assert peaks[:3] == [(0, 59), (1, 119), (0, 179)]
    assert timeline["gaps"][0]["seconds"] == 11
    shared.call("GET", "/monitor/heartbeats?step_seconds=0", status=422)
