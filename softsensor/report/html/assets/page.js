const axis = {
  automargin: true,
  gridcolor: "#edf0f3",
  linecolor: "#c5ccd3",
  zeroline: false,
  exponentformat: "e",
  ticklabelstandoff: 4,
  title: { standoff: 8, font: { size: 13 } },
};
const template = {
  layout: {
    font: { family: "system-ui, sans-serif", size: 12, color: "#3e4a56" },
    margin: { l: 10, r: 10, t: 30, b: 10 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    hoverlabel: { bgcolor: "white", font: { color: "#1f2933" } },
    hovermode: "closest",
    xaxis: axis,
    yaxis: axis,
  },
};
// The buttons are listed, since Plotly's own set has one that uploads the chart.
const config = {
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
  displaylogo: false,
  showTips: false,
  typesetMath: false,
};

const NARROW = 480; // pixels; below this, nothing may stand beside a plot
const LEGEND_LINE = 20;
const COLOUR_BAR = 45;
const charts = [...document.querySelectorAll(".chart")];

// Moves legends and colour bars above the plot, and shortens the names on it.
function narrow(data, layout) {
  layout.legend = template.layout.legend;
  for (const part of Object.values(layout)) {
    if (part?.shorttext) part.ticktext = part.shorttext;
  }
  for (const { label } of layout.shapes ?? []) {
    if (label) label.text = label.shorttext;
  }
  for (const trace of data) {
    const bar = trace.colorbar ?? trace.marker?.colorbar;
    if (bar) Object.assign(bar, { orientation: "h", y: 1, yanchor: "bottom", nticks: 5 });
    if (bar) layout.height += COLOUR_BAR;
  }
  layout.height += LEGEND_LINE * Math.max(0, data.filter((trace) => trace.showlegend).length - 2);
}

function draw(chart) {
  const width = chart.clientWidth;
  if (chart.layout?.width === width) return;
  const { data, layout } = JSON.parse(chart.nextElementSibling.textContent);
  if (width < NARROW) narrow(data, layout);
  // A swipe scrolls the page, until the zoom button is tapped.
  const isTouch = matchMedia(`(pointer: coarse), (max-width: ${NARROW}px)`).matches;
  chart.style.height = `${layout.height}px`;
  const own = { template, width, uirevision: "kept", dragmode: isTouch ? false : "zoom" };
  return Plotly.react(chart, data, { ...layout, ...own }, config);
}

function fitTables() {
  for (const table of document.querySelectorAll("table")) {
    table.classList.remove("stacked");
    table.classList.toggle("stacked", table.offsetWidth > table.parentElement.offsetWidth + 1);
  }
}

// It does not wait, since a browser prints as soon as `beforeprint` has returned.
function fitPage() {
  fitTables();
  charts.forEach(draw);
}

function usePaper(media) {
  document.getElementById("paper").media = media;
  fitPage();
}

async function drawPage() {
  addEventListener("beforeprint", () => usePaper("all"));
  addEventListener("afterprint", () => usePaper("print"));
  fitTables();
  for (const chart of charts) {
    await draw(chart);
    await new Promise((resume) => setTimeout(resume)); // shows each chart as soon as it is drawn
  }
  new ResizeObserver(() => requestAnimationFrame(fitPage)).observe(document.body);
  document.body.classList.add("drawn");
}
drawPage();
