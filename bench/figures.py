"""The manual's tables, as Markdown. FIGURES has one for each marker that a page may have."""

from collections.abc import Callable, Iterable
from math import isnan, nan
from statistics import geometric_mean

from standings import PEERS, Case, Json, Standing, select, standings

Cases = dict[str, Case]
Column = tuple[str, Callable[[Case], str]]

# The aims that are no speed-ups. Those come with the results.
MEMORY_SHARE, SOONER_THAN_JAX, SOONER_FROM_CACHE = 0.5, 5, 10
ON_TWO_THREADS, ON_16_CORES, ONE_OP_NS = 1.8, 12, 200
OVER_THE_FILE, FIRST_TOKEN_SECONDS, NEW_SIZE_MS, NEW_SIZE_KB = 1.15, 1.5, 10, 300
BEHIND, OP_BEHIND, SHAPE_BEHIND = 0.95, 1 / 1.1, 0.8

LIBRARIES = {
    "torch": "PyTorch",
    "jax": "JAX",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "llama-cpp-python": "llama-cpp-python",
    "scipy": "SciPy",
}
HEADLINES = (
    "Training by TrainStep",
    "JAX programs",
    "ONNX models in f32",
    "Quantized Llamas: decoding",
)
UNITS = {"µs": 1, "ms": 1e3, "s": 1e6}
UNMEASURED = "This has not been measured."

# ---- Cells ----


def number(x: float) -> str:
    """With at least three digits."""
    return "" if isnan(x) else f"{x:,.0f}" if x >= 99.95 else f"{x:#.3g}"


def times(x: float) -> str:
    return "" if isnan(x) else f"{x:.2f}×" if x < 9.995 else f"{number(x)}×"


def judged(cell: str, misses: bool) -> str:
    return f"{cell} **missed**" if misses else cell


def verdict(target: float, misses: bool) -> str:
    return "" if isnan(target) else f"{target:g}× " + ("**missed**" if misses else "met")


def target_of(case: Case) -> str:
    if isnan(target := case.figure("target")):
        return "**behind**" * (case.speed_up < BEHIND)
    return verdict(target, case.misses) if case.failed() or case.speed_up > 0 else ""


def listed(words: Iterable[str]) -> str:
    *rest, last = words
    return f"{', '.join(rest)} and {last}" if rest else last


# ---- Columns ----


def field(title: str, key: str, unit: float = 1, who: str = "cpu") -> Column:
    return title, lambda case: number(case.figure(key, who) / unit)


def at_least(title: str, ratio: Callable[[Case], float], aim: float) -> Column:
    return title, lambda case: judged(times(ratio(case)), ratio(case) < aim)


def at_most(title: str, value: Callable[[Case], float], aim: Callable[[Case], float]) -> Column:
    return title, lambda case: judged(number(value(case)), value(case) > aim(case))


def race(unit: str) -> list[Column]:
    def column(title: str, who: str) -> Column:
        time = field(title, "median_us", UNITS[unit], who)[1]
        return title, lambda case: "**failed**" if case.failed(who) else time(case)

    return [
        column(f"Gradplan, {unit}", "cpu"),
        *(column(peer, peer) for peer in dict.fromkeys(PEERS.values())),
        ("speed-up", lambda case: times(case.speed_up)),
        ("target", target_of),
    ]


def sooner(case: Case) -> float:
    return case.figure("compile_ms", "JAX") / case.figure("compile_ms")


def share(case: Case) -> float:
    return case.figure("peak_bytes") / case.figure("peak_bytes", "torch")


def tokens_a_second(title: str, key: str, who: str) -> Column:
    return title, lambda case: number(1e6 * case.figure(key, who) / case.figure(who=who))


def over_the_file(case: Case, who: str = "cpu") -> float:
    return case.figure("model_bytes", who) / case.figure("file_bytes")


OVER_FLOOR: Column = "over floor", lambda case: times(case.figure() / case.figure("floor_us"))
COMPILE_MS, JAX_MS = field("compile ms", "compile_ms"), field("JAX's", "compile_ms", who="JAX")
SOONER = at_least("sooner by", sooner, SOONER_THAN_JAX)

# ---- Tables ----


def markdown(header: list[str], rows: list[list[str]], labels: int = 1) -> str:
    """The first `labels` columns are on the left. An empty column is left out."""
    kept = [i for i in range(len(header)) if any(row[i] for row in rows)]
    rule = ["---" if i < labels else "---:" for i in range(len(header))]
    lines = (" | ".join(row[i] for i in kept) for row in (header, rule, *rows))
    return "\n".join(f"| {line} |" for line in lines)


def machine(run: Json) -> str:
    threads = run.get("threads", "?")
    return f"{run.get('cpu', 'an unknown CPU')} with {threads} thread{'s' * (threads != 1)}"


def source(step: str, cases: list[Case]) -> str:
    """The command, and each run's commit, machine and peers."""
    versions: dict[str, dict[str, str]] = {}
    for run in (case.run for case in cases):
        setting = f"commit {run.get('commit', 'unknown')} on {machine(run)}"
        setting += ", unchecked" * (not run["checked"])
        versions.setdefault(setting, {}).update(run.get("versions", {}))
    parts = []
    for setting, known in versions.items():
        peers = [f"{name} {known[key]}" for key, name in LIBRARIES.items() if key in known]
        parts.append(setting + (f", beside {listed(peers)}" if peers else ""))
    return f"<sub>`bench/measure {step}`: {'; '.join(parts)}.</sub>"


def table(step: str, patterns: str, *columns: Column) -> Callable[[Cases], str]:
    """A row for each case that has a figure in the first column."""

    def write(cases: Cases) -> str:
        chosen = [case for case in select(cases, patterns) if columns[0][1](case)]
        suites = {case.name.partition("/")[0] + "/" for case in chosen}
        start = len(suites.pop()) if len(suites) == 1 else 0
        rows = [[f"`{case.name[start:]}`", *(cell(case) for _, cell in columns)] for case in chosen]
        header = ["case", *(title for title, _ in columns)]
        return f"{markdown(header, rows)}\n\n{source(step, chosen)}" if chosen else UNMEASURED

    return write


def mean_verdict(standing: Standing) -> str:
    target = standing.cases[0].figure("mean_target")
    return verdict(target, standing.mean < target or any(map(Case.failed, standing.cases)))


def summary(cases: Cases) -> str:
    def row(s: Standing) -> list[str]:
        aimed = [case for case in s.cases if case.figure("target") > 0]
        met = f"{sum(case.speed_up >= case.figure('target') for case in aimed)} of {len(aimed)}"
        return [
            f"[{s.title}](#{s.anchor})",
            ", ".join(s.peers),
            str(len(s.cases)),
            *map(times, (min(s.speed_ups), max(s.speed_ups), s.mean)),
            mean_verdict(s),
            met if aimed else "",
        ]

    header = "workload|the fastest of|cases|least|most|geometric mean|its target|cases on target"
    rows = [row(standing) for standing in standings(cases)]
    return markdown(header.split("|"), rows, labels=2) if rows else UNMEASURED


def headline(cases: Cases) -> str:
    every = standings(cases)
    raced = [case for standing in every for case in standing.cases]
    if not raced:
        return UNMEASURED
    aimed = [case for case in raced if case.figure("target") > 0]
    means = (
        f"- {s.title}: {times(s.mean)} over {' or '.join(s.peers)}, from {times(min(s.speed_ups))}"
        f" to {times(max(s.speed_ups))}.\n"
        for s in every
        if s.title in HEADLINES
    )
    return (
        f"Geometric means on {listed(dict.fromkeys(machine(case.run) for case in raced))}, over the"
        f" fastest peer of each case:\n\n{''.join(means)}\n"
        f"Of the chart's {len(raced)} cases, Gradplan is ahead in"
        f" {sum(case.speed_up > 1 for case in raced)}. It misses"
        f" {sum(case.misses for case in aimed)} of their {len(aimed)} targets."
    )


def tail(step: str, patterns: str, least: float, aim: str) -> Callable[[Cases], str]:
    """For a suite too long to list: its mean, and the cases under `least`."""

    def write(cases: Cases) -> str:
        chosen = sorted(select(cases, patterns), key=lambda case: case.speed_up)
        if not chosen:
            return UNMEASURED
        behind = {case.name: case for case in chosen if case.speed_up < least}
        mean = geometric_mean(case.speed_up for case in chosen)
        rest = table(step, "*", *race("µs")[:-1])(behind) if behind else source(step, chosen)
        return (
            f"The geometric mean of the {len(chosen)} speed-ups is {times(mean)}, and the least is"
            f" {times(chosen[0].speed_up)}. Cases {aim}: {len(behind)}.\n\n{rest}"
        )

    return write


def batches(cases: Cases) -> str:
    def grown(key: str) -> Callable[[Case], str]:
        def cell(case: Case) -> str:
            large = cases.get(case.name.replace("model/", "scale/") + "-x10")
            is_paired = large is not None and large.run == case.run
            return times(large.figure(key) / case.figure(key) if large and is_paired else nan)

        return cell

    columns = ("time at 10× the batch", grown("median_us")), ("memory", grown("peak_bytes"))
    return table("model", "model/*", *columns)(cases)


def machine_rates(cases: Cases) -> str:
    def span(key: str) -> str:
        ends = (f"{end(run[key] for run in runs):.0f}" for end in (min, max))
        return " to ".join(dict.fromkeys(ends))

    runs = [case.run for case in cases.values() if case.run.get("peak_gflops")]
    if not runs:
        return UNMEASURED
    return (
        f"At the starts of the runs, the machine gave {span('peak_gflops')} GFLOP/s,"
        f" {span('cache_gb_per_s')} GB/s from cache, and {span('memory_gb_per_s')} from memory."
    )


def lora_target(case: Case) -> str:
    speed, most = case.figure("target_tokens_per_s"), case.figure("target_bytes")
    if isnan(speed):
        return target_of(case)
    met = speed * case.figure() <= 1e6 * case.figure("trained_tokens")
    met = met and case.figure("resident_bytes") <= most
    return f"{speed:g} in {most / 1e9:g} GB " + ("met" if met else "**missed**")


def if_aimed(aim: float) -> Callable[[Case], float]:
    return lambda case: aim if case.figure("target") > 0 else nan


FIGURES: dict[str, Callable[[Cases], str]] = {
    "headline": headline,
    "summary": summary,
    "machine": machine_rates,
    "train": table("train", "train/*", *race("ms")),
    "compile": table("train", "compile/*", *race("ms")),
    "ops": tail("ops", "ops/*", OP_BEHIND, "more than 10% behind"),
    "jax": table("jax", "jax/*", *race("µs"), COMPILE_MS, JAX_MS, SOONER),
    "onnx": table("onnx", "onnx/*", *race("ms")),
    "serve": table("serve", "serve/*", *race("s")),
    "serve-costs": table(
        "serve",
        "serve/*-first serve/vit-small",
        at_most(
            "peak MB",
            lambda case: case.figure("process_bytes") / 1e6,
            lambda case: case.best_of_peers("process_bytes") / 1e6,
        ),
        field("ONNX Runtime's", "process_bytes", 1e6, "onnxruntime"),
        field("OpenVINO's", "process_bytes", 1e6, "openvino"),
        field("of those, Python", "python_bytes", 1e6, "onnxruntime"),
        at_most("a new size, ms", lambda case: case.figure("new_size_ms"), if_aimed(NEW_SIZE_MS)),
        at_most("kB", lambda case: case.figure("new_size_bytes") / 1e3, if_aimed(NEW_SIZE_KB)),
    ),
    "llm": table(
        "llm",
        "llm/*",
        tokens_a_second("Gradplan, tokens/s", "tokens", "cpu"),
        tokens_a_second("llama.cpp", "tokens", "llama.cpp"),
        *race("µs")[-2:],
    ),
    "llm-first": table(
        "llm",
        "llm/*-first",
        at_most("Gradplan, s", lambda case: case.figure() / 1e6, lambda _: FIRST_TOKEN_SECONDS),
        field("llama.cpp", "median_us", 1e6, "llama.cpp"),
    ),
    "llm-memory": table(
        "llm",
        "llm/*-decode",
        field("file, MB", "file_bytes", 1e6),
        at_most("peak over the file", over_the_file, lambda _: OVER_THE_FILE),
        ("llama.cpp's", lambda case: number(over_the_file(case, "llama.cpp"))),
    ),
    "model": table("model", "model/*", *race("ms"), OVER_FLOOR),
    "kernels": table("kernels", "pattern/* hot/* tape/* !*/one-op", *race("µs"), OVER_FLOOR),
    "one-op": table(
        "kernels",
        "tape/one-op",
        at_most("a run, ns", lambda case: 1e3 * case.figure(), lambda _: ONE_OP_NS),
        ("allocations", lambda case: f"{case.figure('allocations'):g}"),
    ),
    "interpreted": table(
        "kernels",
        "pattern/pool pattern/conv pattern/batch-norm",
        field("interpreted, µs", "median_us", who="interp"),
        ("fused is faster by", lambda case: times(case.figure(who="interp") / case.figure())),
    ),
    "large": table("large", "large/*", *race("ms"), OVER_FLOOR),
    "shapes": tail("shapes", "shapes/*", SHAPE_BEHIND, f"under the aim of {SHAPE_BEHIND}×"),
    "memory": table(
        "train model",
        "train/* model/*-step !*/tiny-mlp",
        field("Gradplan, MB", "peak_bytes", 1e6),
        field("PyTorch eager", "peak_bytes", 1e6, "torch"),
        at_most("share", share, lambda _: MEMORY_SHARE),
        field("Inductor, MB", "peak_bytes", 1e6, "torch-compile"),
    ),
    "lower-model": table(
        "model",
        "model/*",
        field("`plan_lower`, ms", "compile_ms"),
        JAX_MS,
        SOONER,
        field("from the cache, ms", "cached_ms"),
        at_least(
            "sooner again by",
            lambda case: case.figure("compile_ms") / case.figure("cached_ms"),
            SOONER_FROM_CACHE,
        ),
    ),
    "lower-train": table(
        "train",
        "train/*",
        field("the first step, s", "compile_ms", 1e3),
        field("of that, `plan_lower`", "lower_ms", 1e3),
    ),
    "lower-onnx": table(
        "onnx",
        "onnx/*",
        field("to the first result, ms", "compile_ms"),
        field("ONNX Runtime", "compile_ms", who="onnxruntime"),
        field("OpenVINO", "compile_ms", who="openvino"),
    ),
    "cores": table(
        "train model",
        "train/* model/* !*/tiny-mlp",
        at_least(
            "predicted on 16 cores", lambda case: case.figure("predicted_on_16_cores"), ON_16_CORES
        ),
        at_least(
            "timed on two",
            lambda case: case.figure(who="cpu-serial") / case.figure(),
            ON_TWO_THREADS,
        ),
    ),
    "batches": batches,
    "science": table("science", "science/*", *race("µs"), COMPILE_MS, JAX_MS),
    "linalg": table("linalg", "linalg/*", *race("µs"), COMPILE_MS),
    "lora": table(
        "lora",
        "lora/*",
        tokens_a_second("tokens/s", "trained_tokens", "cpu"),
        tokens_a_second("PyTorch eager", "trained_tokens", "torch"),
        tokens_a_second("Inductor", "trained_tokens", "torch-compile"),
        field("peak GB", "resident_bytes", 1e9),
        field("eager's", "resident_bytes", 1e9, "torch"),
        race("µs")[-2],
        ("target", lora_target),
    ),
    "ranks": table(
        "ranks",
        "ranks/*",
        field("one rank, ms", "median_us", 1e3, "one-rank"),
        field("two, unconnected", "median_us", 1e3, "unconnected"),
        field("two ranks", "median_us", 1e3),
        field("DDP", "median_us", 1e3, "ddp"),
        ("throughput", lambda case: times(2 * case.figure(who="one-rank") / case.figure())),
        ("over DDP", lambda case: times(case.speed_up)),
    ),
}
