"""Prints the results that are kept, with each target and whether it is met."""

from statistics import geometric_mean

from default import real, small, texts
from default.results import Cell, kept, version
from markdown import header, row
from speed.report import VERDICTS

ABSENT = VERDICTS[None]
CORPORA = {"default": "no corpus", "narrow": "a corpus of novels"}
MOST_TIME = {"quick": 1, "balanced": 5}


def mean(result):
    return geometric_mean(result["kl"].values())


def named(label, *results):
    outdated = any(result and result.get("outdated") for result in results)
    return f"{label} (another version)" if outdated else label


def sized(label, result):
    return f"{label}, {result['bytes'] / 1e6:.0f} MB" if result else label


def tool_name(tool):
    return f"{tool} {version(tool)}"


def kinds_header(title):
    header(title, *map(str.capitalize, texts.KINDS), "Geometric mean", "Seconds", "Target")


def absent_row(label, columns):
    row(label, ABSENT, *[""] * (columns - 2))


def result_row(label, result):
    if not result:
        absent_row(label, len(texts.KINDS) + 4)
        return
    figures = (f"{kl:.4f}" for kl in (*result["kl"].values(), mean(result)))
    row(named(label, result), *figures, f"{result['seconds']:.0f}", "")


def ratios(ours, theirs):
    """By kind, and then of the means."""
    return [
        *(kl / theirs["kl"][kind] for kind, kl in ours["kl"].items()),
        mean(ours) / mean(theirs),
    ]


def verdicts(targets):
    return "; ".join(f"{text}: {VERDICTS[met]}" for text, met in targets.items())


def ratio_row(label, figures, targets):
    row(label, *(f"{x:.2f}x" if x else "" for x in figures), verdicts(targets))


def show_q4_0(model):
    kinds_header(f"{model}, Q4_0")
    theirs = kept(Cell(model, "q4_0", "llama.cpp"))
    result_row(sized(f"{tool_name('llama.cpp')}, importance matrix", theirs), theirs)
    for variant, corpus in CORPORA.items():
        ours = kept(Cell(model, "q4_0", "quantd", variant))
        result_row(sized(f"quantd, {corpus}", ours), ours)
        if ours and theirs:
            *kinds, whole = ratios(ours, theirs)
            targets = {"mean 0.5x": whole <= 0.5, "each 0.7x": all(x <= 0.7 for x in kinds)}
            ratio_row("that, over llama.cpp", [*kinds, whole, None], targets)


def show_grid(model, scheme):
    symmetry = "symmetric" if real.GRIDS[scheme]["symmetric"] else "asymmetric"
    kinds_header(f"{model}, {scheme.upper()}, {symmetry} groups of {real.GROUP}")
    peers = {tool: kept(Cell(model, scheme, tool)) for tool in real.peers_for(model)}
    for tool, result in peers.items():
        result_row(tool_name(tool) + (", light" if tool == "auto-round" else ""), result)
    ours, measured = kept(Cell(model, scheme, "quantd")), list(filter(None, peers.values()))
    result_row("quantd", ours)
    if ours and measured:
        figures = ratios(ours, min(measured, key=mean))
        time = ours["seconds"] / min(result["seconds"] for result in measured)
        targets = {"mean 0.6x": figures[-1] <= 0.6, "less time": time < 1}
        label = f"that, over the best and the quickest of the {len(measured)} measured"
        ratio_row(label, [*figures, time], targets)


def show_small():
    columns = ["Model", "Calibrated on", "Prose: default / `gptq`", "Word problems: the same"]
    header(*columns, "Seconds", "Target")
    for model, request in small.REQUESTS.items():
        for kind, corpus in zip(small.KINDS, ("prose", "word problems"), strict=True):
            ours, theirs = (kept(Cell(model, kind, "quantd", x)) for x in ("default", "gptq"))
            label = named(f"{model}, {request['scheme'].upper()}", ours, theirs)
            if not (ours and theirs):
                row(label, corpus, ABSENT, "", "", "")
                continue
            pairs = [(ours["kl"][each], theirs["kl"][each]) for each in small.KINDS]
            row(
                label,
                corpus,
                *(f"{a:.4f} / {b:.4f} = {a / b:.2f}x" for a, b in pairs),
                f"{ours['seconds']:.1f} / {theirs['seconds']:.1f}",
                verdicts({"better on both": all(a < b for a, b in pairs)}),
            )


def show_times(cell):
    found, theirs = kept(cell), kept(Cell(cell.model, "q4_0", "llama.cpp"))
    title = named(f"{cell.model}, Q4_0" + (f", {found['cores']} cores" if found else ""), found)
    columns = [title, "Wall seconds", "Ratio", "KL's mean", "Over llama.cpp's", "Worst", "Target"]
    header(*columns)
    if not found:
        absent_row("llama.cpp and quantd", len(columns))
        return
    seconds = found["llama.cpp"]["seconds"]
    their_mean = f"{mean(theirs):.4f}" if theirs else ""
    row("llama-imatrix and llama-quantize", f"{seconds:.0f}", "", their_mean, "", "", "")
    for effort, most in MOST_TIME.items():
        ours = found[effort]
        time, over = ours["seconds"] / seconds, ratios(ours, theirs) if theirs else None
        row(
            f"quantd, `{effort}`, with its evaluation",
            f"{ours['seconds']:.0f}",
            f"{time:.2f}x",
            f"{mean(ours):.4f}",
            *([f"{over[-1]:.2f}x", f"{max(over):.2f}x"] if over else ["", ""]),
            verdicts({f"time {most}x": time <= most}),
        )


def show():
    print("KL from the unquantized model, in nats a token, and processor seconds on one thread.")
    for model in real.MODELS:
        show_q4_0(model)
    for model in real.MODELS:
        for scheme in real.GRIDS:
            show_grid(model, scheme)
    show_small()
    show_times(real.TIMED)
