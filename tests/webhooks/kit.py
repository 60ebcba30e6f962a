from tests.support.server import until

ORDER = """
with DAG("order", max_active_runs=100):
    @task
    def price():
        return 7

    @task
    def charge(dag_run):
        conf = dag_run.conf
        if "gate" in conf:
            gate(conf["gate"])
        if "error" in conf:
            raise ValueError(conf["error"])
        return conf.get("result", "paid") * conf.get("times", 1)

    price() >> charge()
"""


def create(server, url, **fields):
    return server.call("POST", "/webhooks", {"url": url, **fields}, 201)


def path_of(webhook):
    return f"/webhooks/{webhook['id']}"


def deliveries(server, webhook, query=""):
    return server.get(f"{path_of(webhook)}/deliveries?limit=1000&{query}")["deliveries"]


def settled(server, webhook, count=1):
    """Waits until the webhook has this many deliveries, none of them pending."""

    def found():
        listed = deliveries(server, webhook)
        return len(listed) >= count and all(one["state"] != "pending" for one in listed) and listed

    return until(found, f"{count} finished deliveries")


def attempted(server, webhook):
    """Waits until the webhook's first delivery has had an attempt."""
    return until(lambda: [one for one in deliveries(server, webhook) if one["attempts"]], "an attempt")[0]


def statuses(delivery):
    return [attempt["status"] for attempt in delivery["attempts"]]
