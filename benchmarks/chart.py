"""Draw the ratios that have a target, from the results that all.py has saved. It needs matplotlib.

python benchmarks/chart.py results.json chart.svg
"""

import json
import sys
from pathlib import Path

from matplotlib import pyplot, ticker
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

MET, MISSED, INK = "#2f7fc1", "#e08a1e", "#24292f"


def label(row: dict) -> str:
    case = row["Case"].replace("`", "")
    return f"{case} ({row['Size']})" if "Size" in row else f"{case}, against {row['Peer']}"


def main(results_file: str, chart_file: str) -> None:
    results = json.loads(Path(results_file).read_text())
    rows = [row for table in results["tables"] for row in table["rows"] if "Ratio" in row and "Target" in row]
    places, ratios = range(len(rows)), [row["Ratio"]["value"] for row in rows]
    targets = [row["Target"]["value"] for row in rows]
    # A white background keeps the chart legible on a dark page. A fixed salt keeps the file's ids the same.
    pyplot.rcParams |= {"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "chart"}
    figure, axes = pyplot.subplots(figsize=(9.5, 1.3 + 0.24 * len(rows)), layout="constrained")
    colours = [MET if row["Met"] == "yes" else MISSED for row in rows]
    axes.barh(places, [ratio - 1 for ratio in ratios], left=1, height=0.7, color=colours)
    axes.scatter(targets, places, marker="|", s=170, color=INK, zorder=3)
    for place, row, end in zip(places, rows, map(max, ratios, targets), strict=True):
        axes.annotate(row["Ratio"]["text"], (end, place), (5, 0), textcoords="offset points", va="center")
    axes.set(
        xscale="log", xlim=(0.9 * min(1, *ratios), 1.8 * max(*ratios, *targets)), ylim=(len(rows) - 0.4, -0.6)
    )
    axes.set_yticks(places, map(label, rows))
    axes.xaxis.set(major_locator=ticker.LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}x")
    axes.minorticks_off()
    axes.tick_params(left=False)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.set_xlabel(results["machine"], color="#57606a")
    figure.suptitle("How many times better Slipstream does than its peer (Airflow, where none is named)")
    keys = [
        Line2D([], [], color=INK, marker="|", markersize=12, linestyle=""),
        Patch(color=MET),
        Patch(color=MISSED),
    ]
    axes.legend(keys, ["target", "met", "missed"], loc="upper right", frameon=False)
    figure.savefig(chart_file, metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
