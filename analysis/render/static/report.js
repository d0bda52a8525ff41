// A click on a plot asks the server for that bin, step or run.
// A figure's layout.meta lists, for each position, the value of a query parameter.
document.addEventListener("chart:drawn", ({ target: chart }) => {
  const { ranks, steps, step, links } = chart.layout.meta ?? {};
  if (!(ranks || steps || step || links)) return;
  chart.classList.add("clickable");
  chart.on("plotly_click", ({ points: [point] }) => {
    if (links) return location.assign(links[point.curveNumber][point.pointNumber]);
    const [row, column] = Array.isArray(point.pointNumber) ? point.pointNumber : [point.pointNumber, point.pointNumber];
    const address = new URL(location);
    if (ranks) address.searchParams.set("ranks", ranks[row]);
    if (steps) address.searchParams.set("steps", steps[column]);
    if (step) address.searchParams.set("step", step[column]);
    address.hash = ranks || steps ? "plots" : "timeline";
    location.assign(address);
  });
});
