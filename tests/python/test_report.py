"""What `report` concludes and writes. test_report_browser.py looks at the page."""

import json
import random
import re
import resource
from pathlib import Path
from xml.etree import ElementTree

import pytest
from invented_results import MACHINE, bench, case, evaluation, failed, quantization, save, thirty_results

STORED = Path(__file__).resolve().parents[1] / "report/stored"
CHARTS = ["throughput.svg", "latency.svg", "size.svg", "accuracy.svg"]
SVG = "{http://www.w3.org/2000/svg}"
HOSTILE = '<script>|"x"'


class Report:
    def __init__(self, planish, folder, documents):
        self.folder = folder / "report"
        files = save(folder, documents)
        summary = planish.json("report", *files, "-o", self.folder)
        self.console = planish("report", *files, "--format", "console").stdout
        self.files = [Path(name).name for name in summary["files"]]
        self.warnings = summary["warnings"]
        self.findings = dict(line.split(": ", 1) for line in summary["conclusion"])

    def text(self, name):
        return (self.folder / name).read_text()

    def labels(self, chart):
        return ["".join(text.itertext()) for text in ElementTree.parse(self.folder / chart).iter(SVG + "text")]

    def best_trade_offs(self):
        dots = ElementTree.parse(self.folder / "accuracy.svg").iter(SVG + "circle")
        return [dot[0].text.split(":")[0] for dot in dots if len(dot) and "hollow" not in dot.get("class")]


@pytest.fixture
def report(planish, tmp_path):
    return lambda *documents: Report(planish, tmp_path, documents)


def test_every_format_leads_with_the_same_conclusion(report):
    made = report(thirty_results())
    assert made.files == ["report.html", *CHARTS, "report.md"]
    assert made.warnings == []
    assert made.findings["Highest throughput"].startswith("93.6 samples/s. net-int8.onnx on cpu at batch 32.")
    assert made.findings["Lowest latency"].startswith("17.6 ms. net-int8.onnx on cpu at batch 1.")
    assert "1.25× as fast as net-int8.onnx on ort" in made.findings["Lowest latency"]
    assert "2.70× as fast as net-f32.onnx on cpu" in made.findings["Lowest latency"]
    assert "cpu is faster in 8 cases, ort in 0, and they are level in 6" in made.findings["cpu against ort"]
    assert made.findings["Failed"] == "1 of 30 cases. net-int2.onnx on ort at batch 32."
    for text in (made.text("report.html"), made.text("report.md"), made.console):
        assert text.index("93.6 samples/s") < text.index("Back end") < text.index("failed: out of memory")
    assert re.findall(r"!\[.*]\((.*)\)", made.text("report.md")) == CHARTS
    assert not re.search(r"src=|href=|url\(|@import", made.text("report.html"))


def test_each_chart_stands_alone(report):
    made = report(thirty_results())
    for chart, wanted in {
        "throughput.svg": {"Throughput by batch size", "cpu: planish", "Batch 32", "samples/s, higher is better"},
        "latency.svg": {"Latency by batch size", "ort: ONNX Runtime", "Batch 8", "median ms a run, lower is better"},
        "size.svg": {"Size and memory", "File size", "438 MB", "MB, lower is better"},
        "accuracy.svg": {"Accuracy against size", "Accuracy in %, higher is better", "file size, MB"},
    }.items():
        assert wanted <= set(made.labels(chart))
    assert "Failed: net-int2.onnx on ort at batch 32." in made.labels("throughput.svg")
    # The wider floats are no more accurate, within the error, and int2 is of no use.
    assert made.best_trade_offs() == ["net-int4.onnx, changed", "net-int8.onnx"]


def test_bars_are_as_long_as_their_figures(report):
    made = report(bench(case("a", 100), case("b", 25)))
    boxes = ElementTree.parse(made.folder / "throughput.svg").iter(SVG + "rect")
    long, short = (float(box.get("width")) for box in boxes if len(box))
    assert long == pytest.approx(4 * short, abs=0.25)  # each is rounded to 0.1


@pytest.mark.parametrize(("spread", "is_level"), [(0.03, True), (0.02, False), (None, True)])
def test_a_difference_within_the_noise_is_level(report, spread, is_level):
    findings = report(bench(case("a", 105, spread=spread), case("a", 100, "ort", spread=spread))).findings
    assert ("level within the noise with a on ort" in findings["Fastest"]) == is_level
    assert ("1.05× as fast" in findings["Fastest"]) != is_level
    assert findings["cpu against ort"].startswith("level in 1 of 1" if is_level else "cpu faster in 1 of 1")


def test_a_rival_that_wins_is_named(report):
    findings = report(bench(case("a", 100), case("a", 150, "ort"))).findings
    assert findings["Fastest"].startswith("150 samples/s. a on ort at batch 1. It is 1.50× as fast as a on cpu")


@pytest.mark.parametrize(
    ("sound", "damaged"),
    [
        ({"relative_error": 0}, {"relative_error": 0.5}),
        ({}, {"top1_agreement": 0.6}),
        ({}, {"kl": 1.5}),
        ({"accuracy": 0.9}, {"accuracy": 0.5}),
        ({"perplexity": 20}, {"perplexity": 1e30}),
    ],
)
def test_a_damaged_model_is_not_recommended(report, sound, damaged):
    findings = report(bench(case("a", 100, **sound), case("b", 300, bytes=1e6, **damaged))).findings
    assert findings["Fastest"].startswith("100 samples/s. a on cpu")
    assert "b on cpu at batch 1 (300 samples/s) is faster, but badly damaged" in findings["Fastest"]
    assert "is smaller, but badly damaged" in findings["Smallest"]


def test_damage_is_told_when_nothing_else_ran(report):
    findings = report(bench(case("b", 300, kl=1.5), reference="a")).findings
    assert "It is badly damaged (KL divergence 1.500)" in findings["Throughput"]


def test_a_language_model_is_judged_by_its_divergence(report):
    unit = {"throughput_unit": "tokens/s"}
    made = report(bench(case("a", 100, **unit), case("b", 300, kl=0.04, top1_agreement=0.8, **unit)))
    assert made.findings["Fastest"].startswith("300 tokens/s. b on cpu")
    assert "KL divergence in nats, lower is better" in made.labels("accuracy.svg")


@pytest.mark.parametrize(
    ("other", "warning"),
    [
        (bench(case("b", 900), machine=MACHINE | {"cpu": "Another"}), "the machines differ"),
        (bench(case("b", 900), machine=MACHINE | {"threads": 1}), "the machines differ"),
        (bench(case("b", 900), machine=None), "not recorded"),
        (bench(case("b", 900), settings={"seq_len": 16}), "the settings or units differ"),
        (bench(case("b", 900, throughput_unit="tokens/s")), "the settings or units differ"),
    ],
)
def test_unlike_figures_are_not_ranked(report, other, warning):
    made = report(bench(case("a", 100)), other)
    assert len(made.warnings) == 1
    assert all(warning in text for text in (made.warnings[0], made.text("report.html"), made.text("report.md")))
    assert made.findings["Throughput in setup 1"] == "100 samples/s. a on cpu at batch 1."
    assert made.findings["Throughput in setup 2"].endswith("b on cpu at batch 1.")
    assert sum("higher is better" in label for label in made.labels("throughput.svg")) == 2


def test_files_of_one_setup_merge(report):
    on_gpu = bench(case("a", 900, "cuda"), machine=MACHINE | {"device": "Invented GPU"})
    made = report(bench(case("a", 100)), on_gpu, bench(case("a", 50)))
    assert made.warnings == []
    assert "9.00× as fast as a on cpu" in made.findings["Fastest"]
    assert {"a · cpu", "a #2 · cpu", "a · cuda"} <= set(made.labels("throughput.svg"))


def test_scores_from_eval_join_by_model_and_back_end(report):
    cases = [case("./a", 100, backend, accuracy=0.905) for backend in ("cpu", "ort", "cuda")]
    made = report(
        evaluation({"model": "a", "accuracy": 0.91}, {"model": "untimed", "accuracy": 0.915}),
        bench(*cases),
        evaluation({"model": "a", "accuracy": 0.92}, backend="ort"),
    )
    assert re.search(r"^a +cpu .* 91\.0%$", made.console, re.M)
    assert re.search(r"^a +ort .* 92\.0%$", made.console, re.M)
    assert re.search(r"^a +cuda .* 91\.0% +note 2$", made.console, re.M)
    assert re.search(r"^untimed +cpu +91\.5%$", made.console, re.M)
    assert "Note 2: eval's scores were measured on cpu\n" in made.console
    assert "90.5%" not in made.text("report.md")


def test_scores_from_another_back_end_hide_no_damage(report):
    timed = bench(case("a", 50), case("b", 100, relative_error=0.01), case("b", 900, "ort", relative_error=0.9))
    findings = report(timed, evaluation({"model": "b", "relative_error": 0.01}, reference="a")).findings
    assert "b on ort at batch 1 (900 samples/s) is faster, but badly damaged" in findings["Fastest"]
    assert "cpu against ort" not in findings


def test_scores_on_other_data_share_no_axis(report):
    made = report(
        bench(case("a", 100), case("b", 200, bytes=5e7), case("c", 300, bytes=1e7)),
        evaluation({"model": "a", "accuracy": 0.9}, {"model": "b", "accuracy": 0.8999}, data="easy"),
        evaluation({"model": "c", "accuracy": 0.3}, data="hard"),
    )
    assert {"Scored on easy", "Without this score or a size: c."} <= set(made.labels("accuracy.svg"))
    assert "damaged" not in made.console


def test_before_and_after_quantizing(report):
    made = report(quantization(20_000))
    assert made.findings["Verdict"].startswith("close to the source")
    assert "4.00× as fast as talker (f32)" in made.findings["Fastest"]
    assert "14.8% of the size" in made.findings["Smallest"]
    assert "Rounding error, in % of the weight's RMS" in made.labels("layers.svg")
    assert "blocks.19999.weight" in made.text("report.html")
    assert len(made.text("layers.svg")) < 50_000


def test_names_stay_text(report):
    controls = "\x1b[2J\n\x00\x9b\u202e\uffff]]>"
    made = report(
        bench(case("a", 1, kl=0), case(HOSTILE, 9, HOSTILE, kl=0.01, notes=[controls]), failed(controls, "b", HOSTILE)),
        quantization(0, verdict=HOSTILE, layers=[{"name": HOSTILE, "type": controls, "bits": 4, "error": 0.1}]),
    )
    assert made.text("report.html").count("<script") == 1
    assert "<script" not in made.text("report.md")
    assert '| &lt;script&gt;\\|"x" |' in made.text("report.md")
    assert re.search(f"^{re.escape(HOSTILE)} ", made.console, re.M)
    assert all(line.isprintable() for line in made.console.split("\n"))
    for chart in [*CHARTS, "layers.svg"]:
        assert any(HOSTILE in label for label in made.labels(chart))
        assert "<script" not in made.text(chart)


@pytest.mark.parametrize("name", [HOSTILE, "*a* _b_ `c` [d](e) ![f](g) \\| &amp; ~~h~~ #"])
def test_markdown_renders_names_as_they_are(report, name):
    markdown_it = pytest.importorskip("markdown_it")
    source = report(bench(case(name, 1))).text("report.md")
    html = markdown_it.MarkdownIt().enable(["table", "strikethrough"]).render(source)
    page = ElementTree.fromstring(f"<body>{html}</body>")
    assert [cell.text for cell in page.iter("td")][:2] == [name, "cpu"]
    assert page.find("h1").text == f"{name} on cpu"


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("unversioned-bench", "Highest throughput: 183,206 tokens/s"),
        ("unversioned-eval", "Perplexity: 531.0 ± 17.4"),
        ("unversioned-quantize", "KL divergence: 0.0115 ± 0.0014"),
        ("v1-bench", "Slower than the baseline: 1 of 3 cases"),
        ("v1-eval", "Accuracy: 90.0% ± 1.3"),
        ("v1-quantize", "Fastest: 160 tokens/s"),
    ],
)
def test_stored_files_open(planish, tmp_path, name, wanted):
    result = planish("report", STORED / f"{name}.json", "-o", tmp_path, "-q")
    assert wanted in result.stdout.splitlines()
    assert result.stderr == ""


def test_what_the_commands_write_is_read(planish, tiny_model, tmp_path):
    small = tmp_path / "small.planish"
    documents = [
        planish.json("quantize", tiny_model, "--effort", "quick", "-o", small),
        planish.json("bench", tiny_model, small, "--prompt-tokens", 8, "--new-tokens", 4, "--iters", 2),
        planish.json("eval", small, "--reference", tiny_model, "--limit", 1),
    ]
    for document in documents:
        made = Report(planish, tmp_path, [document])
        assert made.warnings == []
        assert "small.planish" in made.console


def test_formats_choose_the_files(planish, tmp_path):
    def written(*flags):
        result = planish("report", STORED / "v1-eval.json", *flags, "--threads", 1, cwd=tmp_path)
        return bool(result.stdout), {path.name for path in tmp_path.glob("report/report.*")}

    assert written("--format", "console") == (True, set())
    assert not any(tmp_path.iterdir())
    assert written("--format", "markdown") == (False, {"report.md"})
    assert written() == (True, {"report.md", "report.html"})
    assert "pdf" in planish.error("report", STORED / "v1-eval.json", "--format", "pdf", status=2)


def test_a_file_saved_on_windows_reads_the_same(planish, tmp_path):
    clean = STORED / "unversioned-bench.json"
    (tmp_path / "saved.json").write_bytes(b"\xef\xbb\xbf" + clean.read_bytes().replace(b"\n", b"\r\n"))
    first, second = (planish("report", path, "--format", "console").stdout for path in (clean, tmp_path / "saved.json"))
    assert first == second


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ('{"results": [', "not valid JSON"),
        ('{"results": [{"model": "a", "bytes": NaN}]}', "not valid JSON"),
        ([], "does not hold planish's results"),
        ({"format": "other", "results": []}, "does not hold planish's results"),
        (bench(case("a", 1), version=2), "Update planish"),
        (bench(case("a", 1), version="1"), "must be a number"),
        (bench(case("a", 1), results=[]), "no list of results"),
        (bench(case("a", 1), results=[3]), "not an object"),
        (bench(case(None, 1)), "names no model"),
        (bench(*[case("a", 1)] * 2001), "a report takes 2000"),
        (quantization(0, layers=[{}] * 100_001), "a report takes 100000"),
        (quantization(0, dry_run=True), "--dry-run"),
    ],
)
def test_a_bad_file_is_refused_by_name(planish, tmp_path, contents, cause):
    path = tmp_path / "bad.json"
    path.write_text(contents if isinstance(contents, str) else json.dumps(contents))
    message = planish.error("report", STORED / "v1-bench.json", path, "-o", tmp_path / "out")
    assert cause in message and str(path) in message
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("value", ["NaN", -5, 1e300, [], True])
def test_a_bad_figure_counts_as_not_measured(report, value):
    made = report(bench(case("a", 10), case("b", 20) | {"throughput": value}))
    assert "out of range in throughput" in made.warnings[0]
    assert made.findings["Throughput"].startswith("10.0 samples/s. a on cpu")


def test_odd_values_anywhere_give_a_whole_report_or_an_error(planish, tmp_path):
    def places(value):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            if isinstance(value[key], dict | list):
                yield from places(value[key])

    odd = [None, "", "/", "…" * 3000, [], {}, True, -1, 0, 1, 1e-300, 1e-8, 0.5, 1e15, 1e99, 2**64 - 1]
    choices, whole = random.Random(1), 0
    for _ in range(80):
        documents = [json.loads(path.read_text()) for path in sorted(STORED.glob("v1-*.json"))]
        for holder, key in choices.sample([place for document in documents for place in places(document)], 4):
            holder[key] = choices.choice(odd)
        result = planish("report", *save(tmp_path, documents), "-o", tmp_path, "--json", check=False)
        if result.returncode:
            assert result.returncode == 1 and re.search(r"results-\d.json", result.stderr), result.stderr
            continue
        whole += 1
        for path in map(Path, json.loads(result.stdout)["files"]):
            assert not re.search(r'\b(nan|inf)\b|(width|height| x| y|cx|cy)="(-|\d{6})', path.read_text()), path
    assert whole > 30


def test_no_input_is_replaced(planish, tmp_path):
    path = tmp_path / "report.md"
    path.write_text(json.dumps(bench(case("a", 1))))
    assert "would replace" in planish.error("report", path, "-o", tmp_path)
    for folder in (path, tmp_path / "new/../report.md"):
        assert "cannot make the folder" in planish.error("report", path, "-o", folder)
    assert list(tmp_path.iterdir()) == [path]
    assert json.loads(path.read_text()) == bench(case("a", 1))


def test_a_failed_write_leaves_nothing(planish, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    results = STORED / "v1-bench.json"
    assert "cannot write" in planish.error("report", results, "-o", tmp_path / "a/b", preexec_fn=limit_files)
    assert not any(tmp_path.iterdir())
    (tmp_path / "report.md").mkdir()
    assert "it is a folder" in planish.error("report", results, "-o", tmp_path)
    assert list(tmp_path.iterdir()) == [tmp_path / "report.md"]
