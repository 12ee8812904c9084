// Draws each `Chart` of charts.py. Its JSON is in an attribute, so that users' text is never part of a script.
const axis = {automargin: true, showgrid: false, zeroline: false, showline: true, ticks: "outside", nticks: 7};
const layout = {
  margin: {l: 8, r: 8, t: 8, b: 8}, font: {family: "system-ui, sans-serif", size: 11, color: "#1c2430"},
  xaxis: axis, yaxis: axis, dragmode: false, hoverlabel: {namelength: 0}, showlegend: true,
  legend: {orientation: "h", x: 0, y: 1, yanchor: "bottom", font: {size: 10}, maxheight: 0.3},
};
const template = {layout, data: {scatter: [{mode: "lines", showlegend: false}]}};

for (const element of document.querySelectorAll("[data-chart]")) {
  const {traces, xaxis, yaxis, guides} = JSON.parse(element.dataset.chart);
  const shapes = guides.map((guide) => ({type: "line", line: {color: "#999", width: 1, dash: "dot"}, ...guide}));
  Plotly.newPlot(element, traces, {template, xaxis, yaxis, shapes}, {displayModeBar: false, responsive: true});
}
