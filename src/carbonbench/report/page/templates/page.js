// What every part of the page has: downloads, folds, and tables that sort and filter.
// The other scripts use the names that are declared outside the block.
"use strict";

const byId = (id) => document.getElementById(id);
const packed = JSON.parse(byId("packed").textContent);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const bytesOf = (base64) => Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));

function unpacked(base64) {
  return new Response(new Blob([bytesOf(base64)]).stream().pipeThrough(new DecompressionStream("gzip"))).blob();
}

function save(path, blob) {
  const href = URL.createObjectURL(blob);
  element("a", { href, download: path.split("/").at(-1) }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// As in the folder's tables, a text that a spreadsheet would run gets an apostrophe in front.
function saveCsv(name, rows) {
  const formula = new RegExp(`^(?:${packed.formula})`);
  const cell = (text) => {
    const safe = formula.test(text) && !/^-\d+\.?\d*(e-?\d+)?$/.test(text) ? `'${text}` : text;
    return /[",\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
  };
  const lines = rows.map((row) => `${row.map(cell).join(",")}\n`);
  save(`${name}.csv`, new Blob(lines, { type: "text/csv" }));
}

(() => {
  const FILTER_FROM = 15;
  const byName = new Intl.Collator("en", { numeric: true }).compare;

  // A config's knobs are folded into the cell of its name.
  const textOf = (cell) => (cell.querySelector("summary") ?? cell).textContent.trim();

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
      const text = textOf(row.cells[heading.cellIndex]);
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
    const input = Object.assign(document.createElement("input"), { type: "search", autocomplete: "off" });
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

  // An interval gets columns of its own, and numbers lose their commas.
  function exported(table) {
    const rows = Array.from(table.rows, (row) => Array.from(row.cells, textOf));
    const columns = rows[0].flatMap((heading, at) => {
      const cells = rows.slice(1).map((row) => row[at]);
      if ("names" in table.rows[0].cells[at].dataset) return [[heading, ...cells]];
      const plain = cells.map((text) => text.replace(/(\d),(?=\d{3})/g, "$1"));
      const parted = plain.map((text) => /^(\S+) \[(\S+), (\S+)\]$/.exec(text)?.slice(1) ?? [text, "", ""]);
      const ends = parted.some(([, low]) => low) ? ["", ", low", ", high"] : [""];
      return ends.map((end, part) => [heading + end, ...parted.map((own) => own[part])]);
    });
    return rows.map((_, at) => columns.map((column) => column[at]));
  }

  function addDownload(table) {
    const label = table.parentElement.ariaLabel;
    const onclick = () => saveCsv(label.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "-"), exported(table));
    const button = element("button", { onclick, ariaLabel: `Download as CSV: ${label}` }, "CSV");
    table.parentElement.after(element("p", { className: "downloads beside" }, button));
  }

  for (const table of document.querySelectorAll("table.sortable")) {
    makeSortable(table);
    if (table.matches(".exportable")) addDownload(table);
    if (table.closest(".tall") && table.tBodies[0].rows.length >= FILTER_FROM) addFilter(table);
  }

  const unfold = (hash) => byId(hash.slice(1))?.querySelector(":scope > .fold")?.setAttribute("open", "");

  document.addEventListener("click", async ({ target }) => {
    const { file, picture } = target.dataset;
    if (target.matches("a[href^='#']")) unfold(target.hash);
    if (file) save(file, await unpacked(packed.files[file]));
    if (picture) save(picture, new Blob([bytesOf(target.closest("figure").querySelector("img").src.split(",")[1])]));
  });
  addEventListener("hashchange", () => unfold(location.hash));
  unfold(location.hash);
})();
