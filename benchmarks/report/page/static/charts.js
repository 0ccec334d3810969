// Draws each chart as the reader nears it, and exports it as SVG.
"use strict";

const darkScheme = matchMedia("(prefers-color-scheme: dark)");

function themed({ data, layout }, dark) {
  const [ink, rule] = dark ? ["#c5ccd4", "#2c343d"] : ["#333b45", "#e6eaee"];
  const axis = { gridcolor: rule, ticks: "", zeroline: false, automargin: true, fixedrange: true, title: { standoff: 8 } };
  const theme = {
    font: { family: "Helvetica, Arial, sans-serif", size: 12, color: ink },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    margin: { l: 10, r: 10, t: 10, b: 10 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    hovermode: "closest",
    dragmode: false,
    xaxis: axis,
    yaxis: { ...axis, exponentformat: "e", ticklabelstandoff: 4 },
  };
  // Each line's colour is fixed, so that it does not pass to the next when one is left out.
  const coloured = data.map((trace, at) => {
    const color = trace.line?.color ?? settings.colours[at % settings.colours.length];
    return { ...trace, marker: { color, ...trace.marker } };
  });
  return { data: coloured, layout: { ...layout, template: { layout: theme } } };
}

// The chart's data, in which each line that the reader has hidden has `visible` set to `hiddenAs`.
function asShown(figure, hiddenAs) {
  const chart = dataOf(figure);
  const drawn = figure.querySelector(".plot").data ?? [];
  const data = chart.data.map((trace, at) => (drawn[at]?.visible === "legendonly" ? { ...trace, visible: hiddenAs } : trace));
  return { ...chart, data, layout: { showlegend: data.length > 1, ...chart.layout } };
}

// With a view box, the drawing shrinks to the paper's width in print.
function makeScalable(plot) {
  for (const svg of plot.querySelectorAll(".main-svg")) {
    svg.setAttribute("viewBox", `0 0 ${svg.getAttribute("width")} ${svg.getAttribute("height")}`);
  }
}

async function draw(figure) {
  const chart = asShown(figure, "legendonly");
  const config = { displayModeBar: false, responsive: true, showTips: false };
  const plot = await Plotly.newPlot(figure.querySelector(".plot"), { ...themed(chart, darkScheme.matches), config });
  makeScalable(plot);
  plot.on("plotly_afterplot", () => makeScalable(plot));
  if (chart.links) {
    plot.classList.add("linked");
    plot.on("plotly_click", ({ points }) => {
      // Setting the hash would do nothing on a second click on the same problem.
      history.pushState(null, "", linkTo(chart.links, chart.links.problems[points[0].x]));
      dispatchEvent(new Event("hashchange"));
    });
  }
  figure.classList.add("drawn");
}

// The file is for print, so it is light and of one width whatever the screen is like.
async function exportChart(figure) {
  const chart = themed(asShown(figure, false), false);
  const width = figure.classList.contains("wide") ? 800 : 480;
  const options = { format: "svg", width, height: chart.layout.height, imageDataOnly: true };
  download(figure, "svg", await Plotly.toImage(chart, options));
}

const nearing = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      nearing.unobserve(target);
      setTimeout(draw, 0, target);
    }
  },
  { rootMargin: "6000px 0px" },
);
for (const figure of document.querySelectorAll("figure.chart")) {
  nearing.observe(figure);
  figure.querySelector("button").onclick = () => exportChart(figure);
}
darkScheme.addEventListener("change", () => document.querySelectorAll(".chart.drawn").forEach(draw));
addEventListener("beforeprint", () => document.querySelectorAll(".chart:not(.drawn)").forEach(draw));
