// Each config's wrong rows, with filters. mistakes.py packs them, a task at a time.
"use strict";

(() => {
  if (!byId("wrong")) return;
  const ROWS_AT_ONCE = 500;
  const WEAKEST = 3;
  const [task, config, truth, given, search] = ["task", "config", "truth", "given", "search"].map(
    (name) => byId(`wrong-${name}`),
  );
  const table = byId("wrong-rows").firstElementChild;
  const number = (count) => count.toLocaleString("en");
  const rowsOf = (count) => `${number(count)} row${count === 1 ? "" : "s"}`;
  let data, own, rows, matching;

  function rowOf([example, right, prediction, wrong, asked, loss, episode, pairs]) {
    const [name, text, file, thumbnail] = data.examples[example];
    const words = { truth: data.words[right], prediction: data.words[prediction], loss: data.words[loss] };
    return { name, text, file, thumbnail, ...words, wrong, asked, episode, pairs };
  }

  function exampleOf({ text, file, thumbnail }) {
    if (thumbnail) return [element("img", { src: thumbnail, alt: file }), text];
    return file ? [element("code", {}, file), ` ${text}`] : [text];
  }

  const breakable = (name) => name.split(/(?<=_)/).flatMap((part) => [part, element("wbr", {})]);

  // For the table and for the download.
  function columns() {
    return [
      data.heading && { heading: data.heading, text: (row) => row.name, style: "id" },
      data.quotes && {
        heading: "Example",
        text: (row) => `${row.file} ${row.text}`.trim(),
        nodes: exampleOf,
        style: "example",
      },
      { heading: "Truth", text: (row) => row.truth, nodes: (row) => breakable(row.truth) },
      { heading: "Prediction", text: (row) => row.prediction, nodes: (row) => breakable(row.prediction) },
      { heading: "Wrong", text: (row) => `${row.wrong} of ${row.asked}`, style: "count" },
      data.graded && { heading: "Mean loss", text: (row) => row.loss, style: "count" },
      { heading: "Episode", text: (row) => String(row.episode), style: "count" },
    ].filter(Boolean);
  }

  const isChosen = (select, word) => select.value === "" || Number(select.value) === word;

  function matches(row, words) {
    const isFiltered = truth.value !== "" || given.value !== "";
    if (isFiltered && !row.pairs.some(([a, b]) => isChosen(truth, a) && isChosen(given, b))) return false;
    const text = words.length && [row.name, row.text, row.truth, row.prediction].join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  }

  function countText() {
    if (!own.wrong) return `${own.name} got all ${rowsOf(own.tested)} right.`;
    const said = [`${own.name} got ${number(own.wrong)} of ${rowsOf(own.tested)} wrong at least once.`];
    if (rows.length < own.wrong) {
      said.push(`To stay small, this page holds only the worst ${number(rows.length)}.`);
      said.push("In Python, Results.predictions() has every answer.");
    }
    if (matching.length < rows.length) said.push(`The filters leave ${number(matching.length)}.`);
    const shown = table.tBodies[0].rows.length;
    if (shown < matching.length) said.push(`The first ${number(shown)} are listed, and the download has ${number(matching.length)}.`);
    else if (shown === own.wrong) said.push("All are listed.");
    return said.join(" ");
  }

  function showMore() {
    const body = table.tBodies[0];
    const cells = (row) =>
      columns().map(({ text, nodes, style }) => element("td", { className: style ?? "" }, ...(nodes?.(row) ?? [text(row)])));
    const next = matching.slice(body.rows.length, body.rows.length + ROWS_AT_ONCE);
    body.append(...next.map((row) => element("tr", {}, ...cells(row))));
    byId("wrong-more").hidden = body.rows.length === matching.length;
    byId("wrong-count").textContent = countText();
  }

  function filter() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    matching = rows.filter((row) => matches(row, words));
    table.tBodies[0].replaceChildren();
    byId("wrong-rows").scrollTop = 0;
    byId("wrong-rows").hidden = byId("wrong-download").hidden = !matching.length;
    showMore();
  }

  // The classes on one side of the confusions, those with most rows first. A choice stays if it can.
  function fill(select, side, other) {
    const counts = new Map();
    for (const { pairs } of rows) {
      const own = pairs.filter((pair) => !other || isChosen(other, pair[1 - side]));
      for (const word of new Set(own.map((pair) => pair[side]))) counts.set(word, (counts.get(word) ?? 0) + 1);
    }
    const before = select.value;
    const options = [...counts]
      .sort((a, b) => b[1] - a[1])
      .map(([word, count]) => new Option(`${data.words[word]} (${number(count)})`, word));
    select.replaceChildren(new Option("Any", ""), ...options);
    select.value = options.some((option) => option.value === before) ? before : "";
    select.parentElement.hidden = !options.length;
  }

  function choose(right, prediction = "") {
    const set = (select, word) => (select.value = [...select.options].some((o) => o.value === `${word}`) ? word : "");
    set(truth, right);
    fill(given, 1, truth);
    set(given, prediction);
    search.value = "";
    filter();
  }

  function showChips(id, title, chips) {
    const buttons = chips.map(([text, ...words]) => element("button", { onclick: () => choose(...words) }, text));
    byId(id).replaceChildren(element("span", {}, title), ...buttons);
    byId(id).hidden = !chips.length;
  }

  function showConfig() {
    own = data.configs[config.selectedIndex];
    rows = own.rows.map(rowOf);
    const { words } = data;
    const weakest = own.classes.filter(([, wrong, asked], at) => at < WEAKEST || (wrong === asked && at < 10));
    const weak = weakest.map(([word, wrong, asked]) => [`${words[word]}: wrong ${number(wrong)} of ${number(asked)} times`, word]);
    showChips("wrong-classes", "Weakest classes", weak);
    const confused = own.confusions.map(([a, b, times]) => [`${words[a]} → ${words[b]}: ${number(times)}×`, a, b]);
    showChips("wrong-confusions", "Most confused", confused);
    fill(truth, 0);
    fill(given, 1, truth);
    filter();
  }

  async function showTask() {
    const index = task.selectedIndex;
    const found = JSON.parse(await (await unpacked(packed.mistakes[index])).text());
    if (index !== task.selectedIndex) return; // another was chosen meanwhile
    data = found;
    config.replaceChildren(...data.configs.map(({ name }) => new Option(name)));
    truth.value = given.value = "";
    const headings = columns().map(({ heading, style }) => element("th", { scope: "col", className: style ?? "" }, heading));
    table.tHead.replaceChildren(element("tr", {}, ...headings));
    showConfig();
    byId("wrong").hidden = false;
  }

  task.parentElement.hidden = task.length < 2;
  task.addEventListener("change", showTask);
  config.addEventListener("change", showConfig);
  truth.addEventListener("change", () => {
    fill(given, 1, truth);
    filter();
  });
  given.addEventListener("change", filter);
  search.addEventListener("input", filter);
  byId("wrong-more").addEventListener("click", showMore);
  byId("wrong-download").addEventListener("click", () => {
    const cells = (row) => columns().map(({ text }) => text(row));
    saveCsv("mistakes", [columns().map(({ heading }) => heading), ...matching.map(cells)]);
  });
  showTask();
})();
