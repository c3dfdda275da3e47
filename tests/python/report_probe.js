// Runs in a page whose frames each hold a report or a chart, and writes what it finds into that page.

const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
const holds = (a, b) => a.left <= b.left && b.right <= a.right && a.top <= b.top && b.bottom <= a.bottom;

function layoutFaults(page) {
  const faults = [];
  for (const chart of page.querySelectorAll("svg")) {
    const bounds = chart.getBoundingClientRect();
    if (!bounds.width) continue;
    if (bounds.width < 0.8 * chart.viewBox.baseVal.width) faults.push(`too small: ${chart.ariaLabel}`);
    const boxes = (selector) =>
      Array.from(chart.querySelectorAll(selector), (part) => [part.textContent, part.getBoundingClientRect()]);
    const labels = boxes("text");
    const marks = boxes(".fill, .area");
    for (const [name, box] of [...labels, ...marks]) if (!holds(bounds, box)) faults.push(`cut off: ${name}`);
    labels.forEach(([name, box], index) => {
      for (const [other, otherBox] of [...labels.slice(0, index), ...marks])
        if (meet(box, otherBox)) faults.push(`overlap: ${name} and ${other}`);
    });
  }
  if (page.body && page.documentElement.scrollWidth > page.documentElement.clientWidth) faults.push("the page scrolls");
  return faults;
}

// Each column's cells after one click on its heading, and after another.
function sortedColumns(table) {
  const columns = {};
  for (const heading of table.tHead.rows[0].cells) {
    columns[heading.querySelector("span").textContent] = [0, 1].map(() => {
      heading.querySelector("button").click();
      return Array.from(table.tBodies[0].rows, (row) => row.cells[heading.cellIndex].textContent);
    });
  }
  return columns;
}

function inspect(frame) {
  const page = frame.contentDocument;
  const charts = Array.from(page.querySelectorAll("svg")).filter((chart) => chart.getBoundingClientRect().width);
  const fill = (selector) => frame.contentWindow.getComputedStyle(charts[0].querySelector(selector)).fill;
  const faults = layoutFaults(page);
  // Among the widest of the fonts that a reader may have.
  for (const chart of charts) chart.style.fontFamily = "DejaVu Sans";
  return {
    faults: [...faults, ...layoutFaults(page)],
    charts: charts.length,
    paper: fill(".paper"),
    inks: [fill(".title"), fill("text.soft")],
    scripts: page.querySelectorAll("script").length,
    tables: Array.from(page.querySelectorAll("table"), sortedColumns),
  };
}

addEventListener("load", () => {
  document.body.textContent = JSON.stringify(Array.from(document.querySelectorAll("iframe"), inspect));
});
