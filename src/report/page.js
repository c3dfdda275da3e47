"use strict";
const collator = new Intl.Collator("en", { numeric: true });

function sortKey(cell) {
  return "order" in cell.dataset ? Number(cell.dataset.order) : cell.textContent;
}

function sortBy(heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");

  const body = heading.closest("table").tBodies[0];
  const keyed = Array.from(body.rows, (row) => [sortKey(row.cells[heading.cellIndex]), row]);
  keyed.sort(([a], [b]) => {
    if (a === "" || b === "") return (a === "") - (b === ""); // what was not measured stays last
    return sign * (typeof a === "number" ? a - b : collator.compare(a, b));
  });
  body.replaceChildren(); // taking rows out one by one is quadratic
  for (const [, row] of keyed) body.append(row);
}

for (const heading of document.querySelectorAll("th")) heading.addEventListener("click", () => sortBy(heading));
