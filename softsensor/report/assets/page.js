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
  responsive: true,
  showTips: false,
  typesetMath: false,
};

async function drawCharts() {
  for (const chart of document.querySelectorAll(".chart")) {
    const { data, layout } = JSON.parse(chart.nextElementSibling.textContent);
    await Plotly.newPlot(chart, data, { ...layout, template }, config);
    await new Promise((resume) => setTimeout(resume)); // shows each chart as soon as it is drawn
  }
  document.body.classList.add("drawn");
}
drawCharts();
