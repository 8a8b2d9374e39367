// The interactive frontier and its leaderboard. explorer.py writes the data.
// Users' names reach the page as text nodes, and reach plotly only through `asText`.
"use strict";

(() => {
  const TOLERANCE = 1e-9; // budgets are inclusive, as in stats/scores.py
  const SLIDER_STEPS = 100;
  const PRINTED_WIDTH = 660;
  const [COST, UTILITY, TEXT] = [0, 1, 2]; // of a point's `mean`, `worst` and `best`

  const byId = (id) => document.getElementById(id);
  const { methods, charts, mostBands } = JSON.parse(byId("data").textContent);
  const hidden = new Set();
  let chart, budget, stops, leader;

  function element(tag, properties, ...children) {
    const made = Object.assign(document.createElement(tag), properties);
    made.append(...children);
    return made;
  }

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
    const scored = scoredAt(budget)?.standings[index];
    if (scored) {
      const [rank, score, config] = scored;
      return { rank, score, point: curve.points.find((point) => point.config === config) };
    }
    const [mean, low, high] = ["mean", "worst", "best"].map(
      (corner) => bestWithin(curve.points, corner, budget)?.[corner][TEXT] ?? "0.000",
    );
    return {
      rank: Object.entries(curve.ranks).findLast(([edge]) => within(chart.edges[edge], budget))?.[1],
      score: `${mean} [${low}, ${high}]`,
      point: bestWithin(curve.points, "mean", budget),
    };
  }

  function verdictOf(standings) {
    const limit = `Within ${scoredAt(budget)?.text ?? budgetText()} ${chart.unit}`.trim();
    const ranked = standings.filter((own) => !own.reference);
    const [leader, ...rivals] = ranked;
    if (!leader?.point) return `${limit}: ${leader ? "no config fits" : "no method is ranked"}.`;
    const open = rivals.filter((own) => parseInt(own.rank) === 1).map((own) => own.method.name);
    const named = open.length > 4 ? [...open.slice(0, 3), `${open.length - 3} more`] : open;
    const verb = !rivals.length ? "is the only method ranked" : leader.rank === "1" ? "is best" : "leads";
    const others = open.length ? ` Also possibly first: ${named.join(", ")}.` : "";
    return `${limit}: ${leader.method.name} ${verb}, at ${leader.score}.${others}`;
  }

  function budgetText() {
    const plain = budget === 0 || (budget >= 1e-4 && budget < 1e7);
    if (plain) return budget.toLocaleString("en", { maximumSignificantDigits: 15 });
    return budget.toExponential().replace("e+", "e");
  }

  function showStandings() {
    const standings = chart.curves.map((curve, index) => ({
      method: methods[curve.method],
      index: curve.method,
      reference: curve.reference,
      ...standingOf(curve, index),
    }));
    const utility = (own) => own.point?.mean[UTILITY] ?? -1;
    const cost = (own) => own.point?.mean[COST] ?? 0;
    standings.sort((a, b) => a.reference - b.reference || utility(b) - utility(a) || cost(a) - cost(b));
    leader = standings.find((own) => own.point && !hidden.has(own.index))?.index;
    const rows = standings.map(({ method, rank, score, point }) => {
      const cells = [[rank || "ref"], [swatch(method), method.name], [score], [point?.cost ?? ""]];
      cells.push([point?.brief ?? "none fits"]);
      return element("tr", {}, ...cells.map((cell) => element("td", {}, ...cell)));
    });
    const table = byId("standings").querySelector("table");
    table.tBodies[0].replaceChildren(...rows);
    table.dispatchEvent(new Event("refilled"));
    byId("verdict").textContent = verdictOf(standings);
    byId("on-scored").hidden = !scoredAt(budget);
    byId("off-scored").hidden = Boolean(scoredAt(budget));
  }

  // The plot

  function place(cost) {
    const { ends, zero_at } = chart.x;
    return zero_at && cost <= 0 ? zero_at : Math.min(Math.max(cost, ends[0]), ends[1]);
  }

  // Below its cheapest config a method scores 0.
  function steps(points, corner) {
    const [left, right] = chart.x.ends;
    const costs = points.map((point) => point[corner][COST]).filter((cost) => cost > left && cost < right);
    const x = [left, ...costs.sort((a, b) => a - b), right];
    return { x, y: x.map((at) => bestWithin(points, corner, at)?.[corner][UTILITY] ?? 0) };
  }

  function hoverText(method, point) {
    const knobs = new Map(method.knobs).get(point.config) ?? [];
    const name = point.config === "default" ? method.name : `${method.name} (${point.brief})`;
    const lines = [`${chart.utility}: ${point.utility}`, `${chart.title}: ${point.cost}`, ...knobs];
    const heading = name.match(/.{1,42}(?: |$)|.{1,42}/gsu).map((line) => `<b>${asText(line)}</b>`);
    return [...heading, ...lines.map(asText)].join("<br>");
  }

  function bandOf(curve) {
    const edge = { mode: "lines", line: { shape: "hv", width: 0 }, hoverinfo: "skip" };
    const fillcolor = methods[curve.method].colour + "24";
    return [
      { ...edge, ...steps(curve.points, "worst") },
      { ...edge, ...steps(curve.points, "best"), fill: "tonexty", fillcolor },
    ];
  }

  function lineOf(curve) {
    const { x, y } = steps(curve.points, "mean");
    const first = Math.min(...curve.points.map((point) => point.mean[COST])) > x[0] ? 1 : 0;
    const line = { shape: "hv", color: methods[curve.method].colour, dash: curve.reference ? "dash" : "solid" };
    return { x: x.slice(first), y: y.slice(first), mode: "lines", line, hoverinfo: "skip" };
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
    const box = element("input", { type: "checkbox", checked: !hidden.has(index) });
    box.addEventListener("change", () => {
      hidden[box.checked ? "delete" : "add"](index);
      showStandings();
      draw();
    });
    const method = methods[index];
    return element("label", {}, box, swatch(method), method.name + (reference ? " (reference)" : ""));
  }

  // The budget stays when only the task changes.
  function showChart(next) {
    const kept = next.cost === chart?.cost ? budget : undefined;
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

  function showTask() {
    const own = charts.filter(({ task }) => task === tasks[byId("task").selectedIndex]);
    byId("cost").replaceChildren(...own.map((one) => new Option(one.title, charts.indexOf(one))));
    showChart(own.find(({ cost }) => cost === chart?.cost) ?? own[0]);
  }

  byId("explorer").hidden = false;
  byId("task").append(...tasks.map((task, index) => new Option(task, index)));
  byId("task").addEventListener("change", showTask);
  byId("cost").addEventListener("change", ({ target }) => showChart(charts[target.value]));
  byId("slider").addEventListener("input", ({ target }) => moveBudget(stops[target.value]));
  byId("budget").addEventListener("input", ({ target }) => {
    if (target.valueAsNumber >= 0) moveBudget(target.valueAsNumber, target);
  });
  byId("budget").addEventListener("change", () => setBudget(budget));
  addEventListener("beforeprint", () => Plotly.relayout("plot", { width: PRINTED_WIDTH }));
  addEventListener("afterprint", () => Plotly.relayout("plot", { width: null, autosize: true }));
  showTask();
})();
