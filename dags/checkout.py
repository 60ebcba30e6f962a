"""A DAG for another service to call. Trigger it with {"conf": {"cents": 1200, "card": "4242"}}."""

from datetime import timedelta

from slipstream import DAG, AirflowFailException, Param, task

with DAG(
    "checkout",
    description="Charges a card, and writes a receipt",
    params={"cents": Param(500, type="integer", minimum=1), "card": Param("4242", type="string")},
    max_active_runs_per_key=2,
    dagrun_timeout=timedelta(minutes=5),
    tags=["example"],
):

    @task(retries=3, retry_delay=timedelta(seconds=2))
    def charge(params):
        if params["card"] == "0000":
            raise AirflowFailException("card declined")  # any other exception would be retried
        return params["cents"]

    @task
    def receipt(cents):
        return {"paid": f"${cents / 100:.2f}"}

    receipt(charge())
