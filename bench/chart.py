"""Draws docs/speed.svg from the tables of docs/performance.md. It needs matplotlib."""

import re
from pathlib import Path

from matplotlib import pyplot

DOCS = Path(__file__).resolve().parent.parent / "docs"
COLOURS = {"GPU, batch 1": "#1b5e9e", "GPU, batch 8": "#5b9bd5", "GPU, batch 64": "#b4d1ec", "CPU, batch 1": "#d98324"}


def read_ratios(section: str) -> list[tuple[str, str, float]]:
    """The first two cells and the bold ratio of each row that has one."""
    text = (DOCS / "performance.md").read_text().split(f"\n## {section}\n")[1].split("\n#")[0]
    return [(a, b, float(ratio)) for a, b, ratio in re.findall(r"^\| (.+?) \| (.+?) \|.*\*\*(.+)\*\*", text, re.M)]


def main() -> None:
    panels = {
        "H100, fp16, against PyTorch": [(n, f"GPU, batch {b}", r) for n, b, r in read_ratios("Networks on the GPU")],
        "Two cores, fp32, against ORT and OpenVINO": [
            (name, "CPU, batch 1", ratio) for name, _, ratio in read_ratios("Networks on the CPU")
        ],
    }
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "convoy", "font.size": 9})
    figure, all_axes = pyplot.subplots(1, 2, figsize=(11, 5.5), layout="constrained", sharex=True)
    for axes, (title, bars) in zip(all_axes, panels.items(), strict=True):
        names, place = list(dict.fromkeys(name for name, _, _ in bars)), 0.0
        centres = []
        for name in names:
            own = [(kind, ratio) for other, kind, ratio in bars if other == name]
            centres.append(place + (len(own) - 1) / 2)
            for kind, ratio in own:
                axes.bar_label(axes.barh(place, ratio, 0.9, color=COLOURS[kind]), fmt="%.1f", padding=2, fontsize=7)
                place += 1
            place += 0.6
        axes.set(title=title, xlabel="Times as fast as the faster peer", yticks=centres, yticklabels=names)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    keys = [pyplot.Rectangle((0, 0), 1, 1, color=colour) for colour in COLOURS.values()]
    figure.legend(keys, list(COLOURS), loc="outside lower center", ncols=len(COLOURS), frameon=False)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
