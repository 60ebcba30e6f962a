"""What test_examples.py cannot check of the guide for services: its quotation, and its script for a browser."""

import pytest

from tests.docs.manual import ROOT, page
from tests.support.server import run_path, until
from tests.ui.kit import chromium
from tests.ui.test_other_origins import site

GUIDE = page("call-from-your-service.md")
DAG = (ROOT / "dags/checkout.py").read_text()


def test_it_quotes_the_example_dag():
    assert GUIDE.blocks[0].text == f"# dags/checkout.py\n{DAG}"


@pytest.mark.slow
def test_a_page_on_another_origin_gets_the_receipt_or_the_cause(server, tmp_path):
    (script,) = (block.text for block in GUIDE.blocks if block.language == "js")
    with site(tmp_path) as shop, chromium() as browser:
        server.start(f"--cors-origins={shop}").write("checkout.py", DAG)
        until(lambda: server.dag("checkout"))
        tab = browser.new_page()
        tab.goto(f"{shop}/scratch/")
        tab.add_script_tag(content=script.replace("localhost:8080", f"127.0.0.1:{server.port}"))

        def shown(card):
            server.trigger("checkout", card, conf={"card": card})
            token = server.call("POST", run_path("checkout", card) + "/tokens", status=201)["token"]
            return tab.evaluate(
                "(given) => receiptOf(...given).catch((error) => error.message)", [card, token]
            )

        assert shown("4242") == {"paid": "$5.00"}
        assert "card declined" in shown("0000")
