// The interactive frontier and its leaderboard. explorer.py writes the data.
// Users' names reach the page as text nodes, and reach plotly only through `asText`.
"use strict";

(() => {
  const TOLERANCE = 1e-9; // budgets are inclusive, as in stats/scores.py
  const SLIDER_STEPS = 100;
  const PRINTED_WIDTH = 660;
  const [COST, UTILITY] = [0, 1]; // of a point's `mean`, `worst` and `best`
  const DASH = "\u2013";

  const { methods, charts, mostBands } = JSON.parse(byId("data").textContent);
  const hidden = new Set(history.state?.hidden);
  let chart, budget, stops, leader;

  function swatch(method) {
    const made = element("span", { className: `swatch ${method.marker}` });
    made.style.background = method.colour;
    return made;
  }

  // plotly reads some tags and entities in any text.
  const asText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
  const within = (cost, limit) => cost <= limit * (1 + TOLERANCE);
  const scoredAt = (at) => chart.budgets.find((own) => within(own.at, at) && within(at, own.at));

  // The point with most utility within a limit, and of equals the cheapest, at one of its corners.
  function bestWithin(points, corner, limit) {
    const better = (a, b) => b[corner][UTILITY] - a[corner][UTILITY] || a[corner][COST] - b[corner][COST];
    return points.filter((point) => within(point[corner][COST], limit)).sort(better)[0];
  }

  // The leaderboard

  function standingOf(curve, index) {
    const own = { method: methods[curve.method], index: curve.method, reference: curve.reference };
    const cheapest = curve.points.toSorted((a, b) => a.mean[COST] - b.mean[COST])[0];
    const scored = scoredAt(budget)?.standings[index];
    if (scored) {
      const [ranks, config] = scored;
      return { ...own, cheapest, ranks, point: curve.points.find((point) => point.config === config) };
    }
    const ranks = Object.entries(curve.ranks).findLast(([edge]) => within(chart.edges[edge], budget))?.[1];
    return { ...own, cheapest, ranks, point: bestWithin(curve.points, "mean", budget) };
  }

  // The methods that may be first. What the answer above has ruled out stays so, if its configs all fit.
  function contendersOf(ranked) {
    const fitting = chart.curves.flatMap(({ method, points }) =>
      points.filter((point) => point.possiblyBest && within(point.mean[COST], budget)).map(() => methods[method].name),
    );
    const named = fitting.length && fitting.length === chart.possiblyBest ? fitting : scoredAt(budget)?.possiblyBest;
    const first = ranked.filter((own) => own.ranks[0] === 1);
    const agreed = first.filter((own) => named?.includes(own.method.name));
    return [agreed, first, ranked].find((own) => own.length) ?? [];
  }

  // Among the methods that fit.
  function rankOf(own, ranked, contenders) {
    if (!own.point) return DASH;
    if (own.reference) return "reference";
    const isContender = contenders.includes(own);
    const best = isContender ? 1 : Math.min(Math.max(own.ranks[0], 2), ranked.length);
    const worst = isContender && contenders.length === 1 ? 1 : Math.min(own.ranks[1], ranked.length);
    return worst > best ? `${best}-${worst}` : `${best}`;
  }

  function verdictOf(ranked, contenders) {
    const limit = `Within ${scoredAt(budget)?.text ?? budgetText()} ${chart.unit}`.trim();
    const [first, ...rivals] = contenders;
    if (!first) return `${limit}: ${chart.curves.every((own) => own.reference) ? "no method is ranked" : "no config fits"}.`;
    const open = rivals.map((own) => own.method.name);
    const named = open.length > 4 ? [...open.slice(0, 3), `${open.length - 3} more`] : open;
    const verb = ranked.length === 1 ? "is the only method that fits" : open.length ? "leads" : "is best";
    const others = open.length ? ` Its lead over ${new Intl.ListFormat("en-GB", { type: "disjunction" }).format(named)} is not certain.` : "";
    return `${limit}: ${nameOf(first.method, first.point)} ${verb}, at ${chart.metric} ${first.point.value}.${others}`;
  }

  const nameOf = (method, point) => (point.config === "default" ? method.name : `${method.name} (${point.brief})`);

  function budgetText() {
    const plain = budget === 0 || (budget >= 1e-4 && budget < 1e7);
    if (plain) return budget.toLocaleString("en", { maximumSignificantDigits: 15 });
    return budget.toExponential().replace("e+", "e");
  }

  function showStandings() {
    const standings = chart.curves.map(standingOf);
    const utility = (own) => own.point?.mean[UTILITY] ?? -1;
    const cost = (own) => (own.point ?? own.cheapest).mean[COST];
    standings.sort((a, b) => a.reference - b.reference || utility(b) - utility(a) || cost(a) - cost(b));
    const ranked = standings.filter((own) => own.point && !own.reference);
    const contenders = contendersOf(ranked);
    leader = standings.find((own) => own.point && !hidden.has(own.index))?.index;
    const rows = standings.map((own) => {
      const { method, point, cheapest } = own;
      const needs = `needs ${cheapest.needs} ${chart.unit}`.trim();
      const cells = [rankOf(own, ranked, contenders), point?.utility ?? DASH, point?.cost ?? needs, (point ?? cheapest).brief];
      const name = element("th", { scope: "row" }, swatch(method), method.name);
      return element("tr", { className: point ? "" : "over" }, name, ...cells.map((cell) => element("td", {}, cell)));
    });
    const table = byId("standings").querySelector("table");
    table.tBodies[0].replaceChildren(...rows);
    table.dispatchEvent(new Event("refilled"));
    byId("verdict").textContent = verdictOf(ranked, contenders);
    byId("off-scored").hidden = Boolean(scoredAt(budget));
  }

  // The plot

  function place(cost) {
    const { ends, zero_at } = chart.x;
    return zero_at && cost <= 0 ? zero_at : Math.min(Math.max(cost, ends[0]), ends[1]);
  }

  // From the least cost at which the method has a config, at the corner `from`.
  function steps(points, corner, from = corner) {
    const [start, right] = [place(Math.min(...points.map((point) => point[from][COST]))), chart.x.ends[1]];
    const costs = points.map((point) => point[corner][COST]).filter((cost) => cost > start && cost < right);
    const x = [start, ...costs.sort((a, b) => a - b), right];
    return { x, y: x.map((at) => bestWithin(points, corner, at)?.[corner][UTILITY] ?? null) };
  }

  function hoverText(method, point) {
    const knobs = new Map(method.knobs).get(point.config) ?? [];
    const lines = [`${chart.utility}: ${point.utility}`, `${chart.title}: ${point.cost}`, ...knobs];
    const heading = nameOf(method, point).match(/.{1,42}(?: |$)|.{1,42}/gsu).map((line) => `<b>${asText(line)}</b>`);
    return [...heading, ...lines.map(asText)].join("<br>");
  }

  function bandOf(curve) {
    const colour = methods[curve.method].colour;
    const edge = { mode: "lines", line: { shape: "hv", width: 0.6, color: `${colour}80` }, hoverinfo: "skip" };
    return [
      { ...edge, ...steps(curve.points, "worst") },
      { ...edge, ...steps(curve.points, "best", "worst"), fill: "tonexty", fillcolor: `${colour}18` },
    ];
  }

  function lineOf(curve) {
    const line = { shape: "hv", color: methods[curve.method].colour, dash: curve.reference ? "dash" : "solid" };
    return { ...steps(curve.points, "mean"), mode: "lines", line, hoverinfo: "skip" };
  }

  function pointsOf({ method: index, points }) {
    const method = methods[index];
    return {
      x: points.map((point) => place(point.mean[COST])),
      y: points.map((point) => point.mean[UTILITY]),
      hovertext: points.map((point) => hoverText(method, point)),
      hoverinfo: "text",
      hoverlabel: { bordercolor: method.colour },
      mode: "markers",
      marker: {
        size: 10,
        symbol: method.marker,
        color: points.map((point) => (point.dominated ? "#fff" : method.colour)),
        line: { color: method.colour, width: 1.5 },
      },
    };
  }

  function budgetShapes() {
    const upright = { yref: "paper", y0: 0, y1: 1, x0: place(budget), layer: "below" };
    return [
      { ...upright, type: "rect", x1: chart.x.ends[1], fillcolor: "#0000000d", line: { width: 0 } },
      { ...upright, type: "line", x1: place(budget), line: { color: "#1c1c1c", width: 1.5, dash: "dot" } },
    ];
  }

  function axis(scale, title) {
    return {
      type: scale.log ? "log" : "linear",
      range: scale.log ? scale.ends.map(Math.log10) : [...scale.ends],
      tickvals: scale.ticks.map(([at]) => at),
      ticktext: scale.ticks.map(([, name]) => name),
      title: { text: asText(title), standoff: 8 },
      fixedrange: true,
      automargin: true,
      zeroline: false,
      showline: true,
      ticks: "outside",
      gridcolor: "#eee",
    };
  }

  function draw() {
    const curves = chart.curves.filter((curve) => !hidden.has(curve.method));
    const crowded = curves.length > mostBands;
    const banded = crowded ? curves.filter((curve) => curve.method === leader) : curves;
    byId("one-band").hidden = !crowded;
    const traces = [...banded.flatMap(bandOf), ...curves.map(lineOf), ...curves.map(pointsOf)];
    const breaks = chart.x.break_at ? [Math.log10(chart.x.break_at)] : [];
    const layout = {
      xaxis: axis(chart.x, `${chart.title} per ${chart.per}`),
      yaxis: axis(chart.y, chart.utility),
      shapes: budgetShapes(),
      annotations: breaks.map((x) => ({ x, y: 0, yref: "paper", yanchor: "middle", text: "//", showarrow: false, bgcolor: "#fff" })),
      margin: { t: 10, r: 15, b: 45, l: 50 },
      font: { family: "system-ui, sans-serif", color: "#1c1c1c" },
      hoverlabel: { align: "left", bgcolor: "#fff", font: { color: "#1c1c1c", size: 12 } },
      hovermode: "closest",
      dragmode: false,
      showlegend: false,
    };
    Plotly.react("plot", traces, layout, { displayModeBar: false, responsive: true });
  }

  // The controls

  // Round budgets across the axis, and the scored ones.
  function stopsOf({ x, budgets }) {
    const [low, high] = [x.break_at ?? x.ends[0], x.ends[1]];
    const even = Array.from({ length: SLIDER_STEPS + 1 }, (_, step) =>
      Number((low * (high / low) ** (step / SLIDER_STEPS)).toPrecision(2)),
    );
    const all = [...(x.zero_at ? [0] : []), ...even, ...budgets.map((own) => own.at)];
    return [...new Set(all)].sort((a, b) => a - b);
  }

  function setBudget(value, source) {
    budget = value;
    if (source !== byId("budget")) byId("budget").value = budgetText().replaceAll(",", "");
    byId("slider").value = Math.max(0, stops.findLastIndex((stop) => within(stop, budget)));
    byId("slider").setAttribute("aria-valuetext", `${budgetText()} ${chart.unit}`);
    chart.budgets.forEach((own, index) => {
      byId("scored").children[index].setAttribute("aria-pressed", own === scoredAt(budget));
    });
    showStandings();
  }

  function moveBudget(value, source) {
    const before = leader;
    setBudget(value, source);
    if (leader === before) Plotly.relayout("plot", { shapes: budgetShapes() });
    else draw();
  }

  function methodSwitch({ method: index, reference }) {
    const box = element("input", { type: "checkbox", checked: !hidden.has(index), autocomplete: "off" });
    box.addEventListener("change", () => {
      hidden[box.checked ? "delete" : "add"](index);
      showStandings();
      draw();
    });
    const method = methods[index];
    return element("label", {}, box, swatch(method), method.name + (reference ? " (reference)" : ""));
  }

  // The budget stays when only the task changes.
  function showChart(next, kept = next.cost === chart?.cost ? budget : undefined) {
    chart = next;
    stops = stopsOf(chart);
    byId("cost").value = charts.indexOf(chart);
    byId("slider").max = stops.length - 1;
    byId("unit").textContent = chart.unit && `(${chart.unit})`;
    byId("guarantee").textContent = chart.guarantee;
    byId("plot").ariaLabel = `${chart.task}: ${chart.utility} against ${chart.title}. The table below has the numbers.`;
    byId("standings").querySelectorAll("th button")[2].textContent = chart.utility;
    byId("standings").querySelectorAll("th button")[3].textContent = chart.title;
    byId("methods").replaceChildren(...chart.curves.map(methodSwitch));
    byId("scored").replaceChildren(
      ...chart.budgets.map(({ at, text }) =>
        element("button", { onclick: () => moveBudget(at) }, `${text} ${chart.unit}`),
      ),
    );
    setBudget(kept ?? chart.budgets[Math.floor(chart.budgets.length / 2)]?.at ?? stops.at(-1));
    draw();
  }

  const tasks = [...new Set(charts.map((own) => own.task))];

  function showTask(wanted, wantedBudget) {
    const own = charts.filter(({ task }) => task === tasks[byId("task").selectedIndex]);
    byId("cost").replaceChildren(...own.map((one) => new Option(one.title, charts.indexOf(one))));
    showChart(wanted ?? own.find(({ cost }) => cost === chart?.cost) ?? own[0], wantedBudget);
  }

  byId("explorer").hidden = false;
  byId("task").append(...tasks.map((task, index) => new Option(task, index)));
  byId("task").addEventListener("change", () => showTask());
  byId("task").parentElement.hidden = tasks.length < 2;
  byId("cost").addEventListener("change", ({ target }) => showChart(charts[target.value]));
  byId("slider").addEventListener("input", ({ target }) => moveBudget(stops[target.value]));
  byId("budget").addEventListener("input", ({ target }) => {
    if (target.valueAsNumber >= 0) moveBudget(target.valueAsNumber, target);
  });
  byId("budget").addEventListener("change", () => setBudget(budget));
  addEventListener("beforeprint", () => Plotly.relayout("plot", { width: PRINTED_WIDTH }));
  addEventListener("afterprint", () => Plotly.relayout("plot", { width: null, autosize: true }));

  // Back returns to what was chosen.
  const remember = () => history.replaceState({ chart: charts.indexOf(chart), budget, hidden: [...hidden] }, "");
  for (const event of ["change", "click"]) byId("explorer").addEventListener(event, remember);
  addEventListener("hashchange", remember);
  const before = charts[history.state?.chart];
  byId("task").selectedIndex = Math.max(0, tasks.indexOf(before?.task));
  showTask(before, before && history.state.budget);
})();
