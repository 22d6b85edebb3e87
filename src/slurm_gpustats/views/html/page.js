for (const chart of document.querySelectorAll(".chart")) {
  const figure = JSON.parse(chart.querySelector("script").textContent);
  Plotly.newPlot(chart, figure.data, figure.layout, { responsive: true, displaylogo: false, showSendToCloud: false });
}

for (const header of document.querySelectorAll("th")) {
  header.addEventListener("click", () => {
    const descending = header.getAttribute("aria-sort") !== "descending";
    for (const other of header.parentElement.children) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", descending ? "descending" : "ascending");
    const body = header.closest("table").tBodies[0];
    const valueOf = (row) => JSON.parse(row.cells[header.cellIndex].dataset.value);
    const rows = [...body.rows].sort((first, second) => {
      const [a, b] = [valueOf(first), valueOf(second)];
      if (a === null || b === null) return (a === null) - (b === null); // unknown comes last, either way
      const order = typeof a === "number" ? a - b : a.localeCompare(b, undefined, { numeric: true });
      return descending ? -order : order;
    });
    body.append(...rows);
  });
}
