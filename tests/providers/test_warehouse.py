"""The examples of docs/warehouse, as they are."""

import re
from datetime import date
from pathlib import Path

from tests.support.server import until

EXAMPLES = Path(__file__).parents[2] / "docs/warehouse"
SHOP = """
INSERT INTO customers VALUES (1, 'KR'), (2, 'FR');
INSERT INTO orders VALUES
    (1, 1, 10, '2024-03-01 00:00Z', '2024-03-01 00:00Z', NULL),
    (2, 1, 20, '2024-03-01 09:00Z', '2024-03-01 09:00Z', NULL),
    (3, 2, 40, '2024-03-02 00:00Z', '2024-03-02 00:00Z', NULL),
    (4, 2, 80, '2024-03-04 00:00Z', '2024-03-04 00:00Z', NULL)
"""
CHANGES = """
UPDATE orders SET amount = 11, modified_at = '2024-03-03 08:00Z' WHERE id = 1;
UPDATE orders SET modified_at = '2024-03-03 09:00Z', deleted_at = '2024-03-03 09:00Z' WHERE id = 2
"""
FIRST, SECOND = date(2024, 3, 1), date(2024, 3, 2)


def test_backfilling_twice_leaves_the_same_tables_and_bad_data_leaves_the_last_good_ones(live, database):
    shop, warehouse = database("postgres", "shop"), database("postgres", "warehouse")
    for db in (shop, warehouse):
        db((EXAMPLES / "schema.sql").read_text())
    shop(SHOP)
    for example in EXAMPLES.glob("*.py"):
        live.write(example.name, example.read_bytes())
    until(lambda: all(live.dag(example.stem) for example in EXAMPLES.glob("*.py")))

    def backfill(dag_id, last_day):
        ended = live.command("backfill", dag_id, "--from=2024-03-01", f"--to={last_day}", "--rerun=all")
        assert ended.returncode == 0, ended

    def table(name, db=warehouse):
        return db(f"SELECT * FROM {name} ORDER BY 1, 2")

    def load():
        backfill("load_customers", "2024-03-02")
        backfill("load_orders", "2024-03-03")

    for _ in range(2):
        load()
        assert table("customers") == table("customers", shop)
        assert table("orders") == table("orders", shop)[:3]
        until(lambda: table("daily_revenue") == [(FIRST, "KR", 30), (SECOND, "FR", 40)])

    shop(CHANGES)
    backfill("load_orders", "2024-03-03")
    assert table("orders") == table("orders", shop)[:3]
    summary = [(FIRST, "KR", 11), (SECOND, "FR", 40)]
    until(lambda: table("daily_revenue") == summary)

    # A row that the warehouse refuses comes after the delete.
    shop("ALTER TABLE customers ALTER country DROP NOT NULL; INSERT INTO customers VALUES (2, NULL)")
    live.set_paused("load_customers", False, wait_for_next_tick=True)
    live.trigger("load_customers")
    until(lambda: live.states("load_customers") == {"refresh": "up_for_retry"})
    assert table("customers") == [(1, "KR"), (2, "FR")]

    warehouse("INSERT INTO customers VALUES (2, 'FR')")
    assert live.run("summarise_revenue") == "failed"
    assert live.states("summarise_revenue") == {"no_duplicates": "failed", "rebuild": "upstream_failed"}
    assert table("daily_revenue") == summary


def test_the_guide_quotes_its_examples():
    sources = " ".join(" ".join(example.read_text().split()) for example in EXAMPLES.glob("*.py"))
    quotes = re.findall(r"```(?:python|sql)\n(.*?)```", (EXAMPLES / "README.md").read_text(), re.DOTALL)
    assert quotes
    for quote in quotes:
        assert " ".join(quote.split()) in sources
