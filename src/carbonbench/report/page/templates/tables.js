// Sorts any table by a click on a heading, and filters the long ones.
"use strict";

(() => {
  const FILTER_FROM = 15;
  const byName = new Intl.Collator("en", { numeric: true }).compare;

  // A cell's leading number, then the other end of a rank such as "2-4". Null if it has none.
  function numbersOf(text) {
    const plain = text.replace(/(\d),(?=\d{3})/g, "$1").replace(/inf\b/, "Infinity");
    const match = /^(?:[a-z]+ )*\[?(-?(?:Infinity|[\d.]+(?:e[+-]?\d+)?))(?:-(\d+))?/.exec(plain);
    return match && [Number(match[1]), Number(match[2] ?? match[1])];
  }

  function sort(table) {
    const heading = table.querySelector("th[aria-sort]");
    if (!heading) return;
    const sign = heading.getAttribute("aria-sort") === "ascending" ? 1 : -1;
    const keyed = Array.from(table.tBodies[0].rows, (row) => {
      const text = row.cells[heading.cellIndex].textContent;
      return { row, text, numbers: "names" in heading.dataset ? null : numbersOf(text) };
    });
    // Whichever way it sorts, numbers come before words, and empty cells last.
    keyed.sort((a, b) => {
      if (a.numbers && b.numbers) {
        return sign * (a.numbers[0] - b.numbers[0] || a.numbers[1] - b.numbers[1] || 0);
      }
      return !a.numbers - !b.numbers || !a.text - !b.text || sign * byName(a.text, b.text);
    });
    table.tBodies[0].append(...keyed.map(({ row }) => row));
  }

  function makeSortable(table) {
    for (const heading of table.tHead.rows[0].cells) {
      const button = document.createElement("button");
      button.append(...heading.childNodes);
      heading.append(button);
      button.addEventListener("click", () => {
        const ascending = heading.getAttribute("aria-sort") === "ascending";
        table.querySelector("th[aria-sort]")?.removeAttribute("aria-sort");
        heading.setAttribute("aria-sort", ascending ? "descending" : "ascending");
        sort(table);
      });
    }
    table.addEventListener("refilled", () => sort(table));
  }

  function addFilter(table) {
    const label = Object.assign(document.createElement("label"), { className: "filter" });
    const input = Object.assign(document.createElement("input"), { type: "search" });
    label.append("Only rows with ", input);
    table.parentElement.before(label);
    input.addEventListener("input", () => {
      const words = input.value.toLowerCase().split(/\s+/);
      for (const row of table.tBodies[0].rows) {
        const text = Array.from(row.cells, (cell) => cell.textContent.toLowerCase()).join(" ");
        row.hidden = !words.every((word) => text.includes(word));
      }
    });
  }

  for (const table of document.querySelectorAll("table.sortable")) {
    makeSortable(table);
    if (table.closest(".tall") && table.tBodies[0].rows.length >= FILTER_FROM) addFilter(table);
  }
})();
