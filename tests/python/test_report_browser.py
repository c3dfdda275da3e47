"""The report as headless Chromium lays it out."""

import html
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from invented_results import MACHINE, bench, case, failed, quantization, save, thirty_results

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Debian's chromium")

HOSTILE = '<script>|"x"'
LONG = "/models/" + "Some-Very-Long-WWW-Name_模型-" * 6
CROWD = [case(f"model-{n}", 10**n % 97 + 1, bytes=1e8 + n * 2e6, accuracy=0.9 + n % 3 / 1000) for n in range(30)]
EXTREMES = [case("W" * 300, 1e12, LONG, precision=LONG, bytes=1e14, perplexity=1e40), case("b", 1e-6, perplexity=1)]
REPORTS = {
    "one": [bench(case("net.onnx", 41.5, accuracy=0.9))],
    "thirty": [thirty_results()],
    "long": [thirty_results(LONG, language=True)],
    "crowd": [bench(*CROWD)],
    "extremes": [bench(*EXTREMES), bench(case("c", 5), machine=MACHINE | {"cpu": LONG})],
    "one-layer": [quantization(1)],
    "layers": [quantization(1200)],
    "hostile": [bench(case(HOSTILE, 9), case("a", 10, notes=["</td><script>"]), failed("b", "cpu", HOSTILE))],
}


def browse(folder, frames, *flags):
    """What report_probe.js finds in each file at each width."""
    markup = "".join(f'<iframe src="{name}" width="{width}" height="800"></iframe>' for name, width in frames)
    probe = Path(__file__).with_name("report_probe.js").read_text()
    (folder / "frames.html").write_text(f"<!DOCTYPE html><script>{probe}</script><body>{markup}</body>")
    command = ["chromium", "--headless", "--no-sandbox", "--disable-background-networking", "--hide-scrollbars"]
    command += ["--allow-file-access-from-files", f"--user-data-dir={folder}/profile", *flags]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", "--dump-dom", (folder / "frames.html").as_uri()]
    page = subprocess.run(command, capture_output=True, text=True, check=True, timeout=600).stdout
    return dict(zip(frames, json.loads(html.unescape(re.search("<body>(.*)</body>", page)[1])), strict=True))


@pytest.fixture(scope="module")
def folder(planish, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    for name, documents in REPORTS.items():
        planish("report", *save(folder, documents), "-o", folder / name)
    return folder


@pytest.fixture(scope="module")
def seen(folder):
    pages = [(f"{name}/report.html", width) for name in REPORTS for width in (1400, 800, 360)]
    return browse(folder, pages + [(str(path.relative_to(folder)), 800) for path in folder.glob("*/*.svg")])


@pytest.mark.parametrize("name", REPORTS)
def test_nothing_overlaps_or_is_cut_off(seen, name):
    views = {frame: view for frame, view in seen.items() if frame[0].startswith(name + "/")}
    assert {frame: view["faults"] for frame, view in views.items() if view["faults"]} == {}
    files = sum(file.endswith(".svg") for file, _ in views)
    assert files >= 3
    assert [view["charts"] for (file, _), view in views.items() if file.endswith(".html")] == [files] * 3


def test_columns_sort_by_value_with_gaps_last(seen):
    columns = seen["thirty/report.html", 1400]["tables"][0]
    rising, falling = columns["Latency"]
    assert len(rising) == 30 and rising[-1] == falling[-1] == ""
    assert rising[:-1] == falling[-2::-1] == sorted(rising[:-1], key=lambda text: float(text.replace(",", "")))
    assert list(dict.fromkeys(columns["Size"][0])) == ["37.0 MB", "63.0 MB", "112 MB", "219 MB", "438 MB", ""]
    assert columns["Back end"][1] == ["ort"] * 15 + ["cpu"] * 15
    layers = seen["layers/report.html", 1400]["tables"][1]
    assert layers["Layer"][1] == [f"blocks.{index}.weight" for index in reversed(range(1200))]


def test_a_name_stays_text(seen):
    view = seen["hostile/report.html", 1400]
    assert view["scripts"] == 1
    assert view["tables"][0]["Model"][0] == [HOSTILE, "a", "b"]


def luminance(colour):
    channels = [int(part) / 255 for part in re.findall(r"\d+", colour)]
    red, green, blue = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


def test_charts_are_readable_in_light_and_dark(folder, seen):
    frames = [("thirty/report.html", 1400), ("thirty/latency.svg", 800)]
    dark = browse(folder, frames, "--blink-settings=preferredColorScheme=0")
    for frame in frames:
        assert luminance(dark[frame]["paper"]) < 0.1 < 0.9 < luminance(seen[frame]["paper"])
        for view in (seen[frame], dark[frame]):
            for ink in view["inks"]:
                darker, lighter = sorted(map(luminance, (ink, view["paper"])))
                assert (lighter + 0.05) / (darker + 0.05) >= 4.5  # WCAG's least contrast for text
