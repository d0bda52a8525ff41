// A click on a plot asks the server for that bin, step or run.
// A figure's layout.meta lists, for each position, the value of a query parameter.
(() => {
  function makeClickable(chart) {
    const { ranks, steps, step, links } = chart.layout.meta ?? {};
    if (!(ranks || steps || step || links) || chart.classList.contains("clickable")) return;
    chart.classList.add("clickable");
    chart.on("plotly_click", ({ points: [{ curveNumber, pointNumber }] }) => {
      if (links) return location.assign(links[curveNumber][pointNumber]);
      const [row, column] = Array.isArray(pointNumber) ? pointNumber : [pointNumber, pointNumber];
      const address = new URL(location);
      if (ranks) address.searchParams.set("ranks", ranks[row]);
      if (steps) address.searchParams.set("steps", steps[column]);
      if (step) address.searchParams.set("step", step[column]);
      address.hash = ranks || steps ? "plots" : "timeline";
      location.assign(address);
    });
  }

  document.addEventListener("chart:drawn", (event) => makeClickable(event.target));
  document.querySelectorAll(".chart[data-drawn]").forEach(makeClickable);
})();
