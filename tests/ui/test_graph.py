"""The graph of a DAG or a run."""

import re

import pytest
from playwright.sync_api import expect

from tests.ui.kit import MARKUP, PHONE

IMPORTS = """
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Label, TaskGroup, task
"""
SHOP = f"""
    with DAG("shop", schedule=None):
        start = EmptyOperator(task_id="start", task_display_name={MARKUP!r}).as_setup()
        with TaskGroup("load", tooltip={MARKUP!r}, group_display_name={MARKUP!r}):
            other = EmptyOperator(task_id="other")
            with TaskGroup("inner"):
                @task
                def each(number):
                    gate("shop")
                    assert number != 2
                mapped = each.expand(number=[1, 2, 3])
        start >> Label({MARKUP!r}) >> mapped >> EmptyOperator(task_id="report")
        other >> EmptyOperator(task_id="apart")
"""


def node(page, task_id):
    return page.locator(f'[data-task="{task_id}"]')


def group(page, group_id):
    return page.get_by_role("button", name=re.compile(f"^Group {re.escape(group_id)}(,|$)"))


def test_states_arrive_live_and_groups_fold(shared, visit):
    shared.define("shop", SHOP, IMPORTS)
    window = visit(shared, "viewer")
    page = window.open("/dags/shop/graph")
    expect(page.get_by_text("No runs yet")).to_be_visible()
    expect(node(page, "start")).to_contain_text(f"{MARKUP}setup")
    expect(page.locator(".graph-label")).to_have_text(MARKUP)

    shared.trigger("shop", "first")
    expect(page.locator(".graph-run")).to_contain_text("first")
    expect(node(page, "load.inner.each")).to_have_accessible_name("load.inner.each, 3 running")
    shared.open_gate("shop")
    expect(node(page, "load.inner.each")).to_have_accessible_name("load.inner.each, 1 failed, 2 success")

    group(page, "load").click()
    expect(node(page, "load.other")).to_have_count(0)
    page.reload()
    expect(group(page, "load")).to_have_accessible_name("Group load, 1 failed, 3 success")
    expect(group(page, "load")).to_have_attribute("data-state", "failed")

    # What enters the folded group from start does not lead to apart.
    node(page, "start").hover()
    expect(page.locator(".graph-node.aside")).to_have_text([re.compile("^apart")])
    window.check()

    page.go_back()
    node(page, "load.other").focus()
    page.keyboard.press("ArrowRight")
    expect(node(page, "apart")).to_be_focused()
    node(page, "report").click()
    expect(page).to_have_url(re.compile("/dags/shop/runs/first/tasks/report$"))


def test_an_old_run_keeps_its_own_structure(shared, visit):
    source = 'with DAG("edited", schedule=None): EmptyOperator(task_id="{}")'.format
    shared.define("edited", source("before"), IMPORTS)
    shared.run("edited")
    window = visit(shared)
    page = window.open("/dags/edited/graph")
    expect(node(page, "before")).to_be_visible()
    shared.define("edited", source("after"), IMPORTS)
    expect(node(page, "after")).to_have_accessible_name("after, not in this run")

    window.open("/dags/edited/runs/r/graph")
    expect(page.locator(".graph-node")).to_have_accessible_name("before, success")


@pytest.fixture(scope="module")
def long_run(shared):
    source = """
        with DAG("long", schedule=None):
            with TaskGroup("early"):
                steps = [EmptyOperator(task_id=f"hidden_{n}") for n in range(3)]
            steps += [EmptyOperator(task_id=f"step_{n}") for n in range(300)]
            steps.insert(200, task(lambda: 1 / 0, task_id="broken")())
            for up, down in zip(steps, steps[1:]):
                up >> down
    """
    shared.define("long", source, IMPORTS)
    shared.run("long")
    return "/dags/long/runs/r/graph"


def test_a_large_graph_opens_on_its_failure_and_can_be_searched(shared, visit, long_run):
    page = visit(shared).open(long_run)
    expect(node(page, "broken")).to_be_in_viewport()
    assert page.locator(".graph-node").count() < 20

    # A drag that begins on a task moves the graph and follows no link.
    before = node(page, "broken").bounding_box()
    page.mouse.move(before["x"] + 20, before["y"] + 20)
    page.mouse.down()
    page.mouse.move(before["x"] + 220, before["y"] + 20, steps=2)
    page.mouse.up()
    expect(node(page, "step_193")).to_be_in_viewport()
    moved = node(page, "broken").bounding_box()
    assert moved["x"] == pytest.approx(before["x"] + 200)
    node(page, "broken").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("broken")
    page.go_back()
    assert node(page, "broken").bounding_box() == moved

    page.get_by_label("Find a task").fill("hidden_1")
    expect(group(page, "early")).to_be_in_viewport()
    page.keyboard.press("Enter")
    expect(node(page, "early.hidden_1")).to_be_in_viewport()
    page.get_by_label("Find a task").fill("nothing like it")
    expect(page.get_by_text("No task matches")).to_be_visible()

    page.locator(".graph-view").press("0")
    cross = page.locator(".graph-crosses")
    expect(cross).to_be_visible()
    box = cross.bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(node(page, "broken")).to_be_in_viewport()


def test_two_fingers_zoom(shared, visit, long_run):
    window = visit(shared, viewport=PHONE, has_touch=True, color_scheme="dark")
    page = window.open(long_run)
    box = node(page, "broken").bounding_box()
    window.check()
    x, y, touch = box["x"] + box["width"] / 2, box["y"] + 20, window.context.new_cdp_session(page)
    for kind, reach in ("touchStart", 40), ("touchMove", 60), ("touchMove", 80):
        fingers = [{"x": x - reach, "y": y}, {"x": x + reach, "y": y}]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    page.wait_for_function(
        "([node, width]) => Math.abs(node.getBoundingClientRect().width - width) < 2",
        arg=[node(page, "broken").element_handle(), 2 * box["width"]],
    )


LAYOUT_FAULTS = """async () => {
    const main = document.querySelector("script[type=module][src]").src;
    const { layOut } = await import(new URL("views/graph/layout.js", main));
    const { isNode, isWithin, reach } = await import(new URL("views/graph/shapes.js", main));
    let seed = 1;
    const below = (count) => (seed = (seed * 48271) % 2147483647) % count;
    const faults = [];
    for (let round = 0; round < 300; round++) {
        const someGroup = (count) => (count && below(3) ? `g${below(count)}` : null);
        const groups = Array.from({ length: below(6) }, (_, n) => ({
            group_id: `g${n}`, name: "g", parent: someGroup(n),
        }));
        const ids = Array.from({ length: 1 + below(25) }, (_, n) => `t${n}`);
        const sparseness = 1 + below(12);
        const tasks = ids.map((task_id, n) => {
            const downstream = ids.slice(n + 1).filter(() => !below(sparseness));
            const edge_labels = Object.fromEntries(downstream.filter(() => !below(8)).map((id) => [id, "if"]));
            const group_id = someGroup(groups.length);
            return { task_id, name: "t".repeat(below(40)), operator: "", group_id, downstream, edge_labels };
        });
        const { shapes, ofTask } = layOut({ tasks, groups }, () => below(4) > 0, (text) => 7 * text.length);
        const check = (holds, rule) => holds || faults.push(`${round}: ${rule}`);
        for (const a of shapes) {
            const { x, y, width, height } = a.parent;
            check(a.x >= x && a.x + a.width <= x + width && a.y >= y && a.y + a.height <= y + height, "inside");
            for (const b of shapes.filter((b) => b !== a && a.width && !isWithin(a, b) && !isWithin(b, a))) {
                const isApart = a.x >= b.x + b.width || b.x >= a.x + a.width || a.y >= b.y + b.height
                    || b.y >= a.y + a.height;
                check(isApart, "apart");
            }
            if (!groups.length) for (const b of a.targets) check(b.x > a.x + a.width, "left to right");
            if (!isNode(a)) continue;
            const drawn = [...reach(a.targets, (shape) => (isNode(shape) ? [] : shape.targets))].filter(isNode);
            const own = tasks.filter((task) => ofTask.get(task.task_id) === a);
            const real = new Set(own.flatMap((task) => task.downstream).map((id) => ofTask.get(id)));
            real.delete(a);
            check(drawn.length === real.size && drawn.every((shape) => real.has(shape)), "the same edges");
        }
    }
    return faults;
}"""


def test_any_layout_has_no_overlap_and_exactly_the_edges_of_its_dag(shared, visit):
    assert visit(shared).open("/dags").evaluate(LAYOUT_FAULTS) == []
