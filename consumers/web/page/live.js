// Users' text enters the page only through textContent. Plotly reads markup in its labels,
// so it is given only roles and models, whose names hold nothing but letters, digits, dots and dashes.
"use strict";

const REFRESH_MILLISECONDS = 2000;
const COLOURS = ["#2f7ed8", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#8c8c8c"];
const ROLES = ["scorer", "trainer", "evaluator"];
let samples = [];

const byId = (id) => document.getElementById(id);
const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
const date = (seconds) => new Date(seconds * 1000);
const whole = (value) => value == null ? null : Math.round(value).toLocaleString("en");
const precise = (value) => value?.toLocaleString("en", {minimumSignificantDigits: 3, maximumSignificantDigits: 3});

function element(tag, content, className = "") {
  const node = Object.assign(document.createElement(tag), {className});
  node.append(...[content].flat());
  return node;
}

function fill(id, items, whenEmpty) {
  byId(id).replaceChildren(...(items.length || !whenEmpty ? items : [element("li", element("small", whenEmpty))]));
}

function trace(group, name, line) {
  const y = samples.map((sample) => sample[group][name] ?? null);
  return {name, x: samples.map((sample) => date(sample.time)), y, mode: "lines", line: {width: 2, ...line}};
}

function draw(id, traces, marks, yaxis, annotations = []) {
  const axis = {gridcolor: colour("line"), zeroline: false, fixedrange: true, automargin: true};
  const shapes = marks.filter((mark) => mark.time >= samples[0].time).map((mark) => ({
    type: "line", x0: date(mark.time), x1: date(mark.time), yref: "paper", y0: 0, y1: 1,
    layer: "below", line: {color: colour(mark.kind), width: 1.5, dash: "dash"},
  }));
  Plotly.react(id, traces.filter(({y}) => y.some((value) => value !== null)), {
    margin: {l: 8, r: 8, t: annotations.length ? 20 : 4, b: 8},
    paper_bgcolor: "transparent", plot_bgcolor: "transparent", font: {color: colour("quiet"), family: "inherit"},
    xaxis: {...axis, type: "date", showgrid: false, tickformat: "%H:%M:%S", tickangle: 0, nticks: 5},
    yaxis: {...axis, ...yaxis},
    showlegend: true, legend: {orientation: "h", yref: "container", y: 0, yanchor: "bottom", x: 0},
    hovermode: "x unified", hoverlabel: {bgcolor: colour("card")}, uirevision: id, shapes, annotations,
  }, {displayModeBar: false, responsive: true});
}

function versionMarks() {
  const step = Math.ceil(samples.length / Math.max(byId("quality").clientWidth / 110, 1));
  return samples.filter(({version}, index) => version && index % step === step >> 1).map(({time, version}) => ({
    x: date(time), yref: "paper", y: 1, yanchor: "bottom", text: `v${version}`, showarrow: false,
    font: {color: colour("change"), size: 11},
  }));
}

function showCharts(data) {
  const quality = data.models.flatMap((model, index) => {
    const color = COLOURS[index % COLOURS.length];
    return [
      trace("quality", `${model}, served`, {color}),
      trace("quality", `${model}, prequential`, {color, dash: "dot", width: 1.5}),
    ];
  });
  byId("quality-title").replaceChildren(
    `Rolling ${data.metric} `, element("small", `over the last ${whole(data.window)} events`));
  draw("quality", quality, data.marks, {hoverformat: ".4~r"}, versionMarks());
  for (const group of ["rate", "lag"]) {
    const traces = ROLES.map((role, index) => trace(group, role, {color: COLOURS[index]}));
    draw(group, traces, [], {rangemode: "tozero", hoverformat: ",.0f"});
  }
}

function showFigures(data, {quality, rate, lag, version}) {
  const model = data.answering ?? data.models[0];
  const stage = quality[`${model}, served`] == null ? "prequential" : "served";
  const role = ROLES.find((name) => name in rate);
  const figures = [
    [`${data.metric}, ${stage}`, precise(quality[`${model}, ${stage}`])],
    ["Answering", data.answering],
    ["Version", version?.toString()],
    ["Events a second", whole(rate[role])],
    [`Lag of the ${role}`, whole(lag[role])],
  ];
  fill("figures", figures.filter(([, value]) => value).map(
    ([title, value]) => element("div", [element("dt", title), element("dd", value)])));
}

function showLists({fields, marks}) {
  fill("fields", fields.map(([influence, field]) => {
    const item = element("li", [element("span", field), element("span", precise(influence))]);
    item.style.setProperty("--share", `${100 * influence / (fields[0][0] || 1)}%`);
    return item;
  }), "A scorer shows these once a linear or naive Bayes model answers.");
  fill("marks", marks.toReversed().map(({time, kind, text}) => element(
    "li", [element("time", date(time).toLocaleTimeString("en-GB")), element("span", text, kind)])), "None so far.");
}

function showHealth(problems) {
  byId("health").textContent = problems.length ? "Needs a look" : "Healthy";
  byId("health").classList.toggle("bad", problems.length > 0);
  fill("problems", problems.map((problem) => element("li", problem)));
}

async function refresh() {
  setTimeout(refresh, REFRESH_MILLISECONDS);
  if (document.hidden) return;
  const since = () => samples.at(-1)?.time ?? 0;
  const data = await fetch(`live.json?since=${since()}`, {signal: AbortSignal.timeout(10_000)})
    .then((reply) => reply.json()).catch(() => null);
  if (!data) return showHealth(["The service does not answer. These figures are old."]);
  samples = [...samples, ...data.samples.filter(({time}) => time > since())].slice(-data.most_samples);
  document.title = `${data.name} · stream-learner`;
  byId("name").textContent = data.name;
  showHealth(data.problems);
  showLists(data);
  if (samples.length) {
    showFigures(data, samples.at(-1));
    showCharts(data);
  } else {
    byId("quality-title").textContent = "No events yet";
  }
}

refresh();
