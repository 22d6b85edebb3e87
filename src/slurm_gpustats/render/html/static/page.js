const PRINT_WIDTH = 700; // an A4 or Letter sheet, less its margins
const NARROW_WIDTH = 500;
const LEGEND_LINE = 19;
const REFRESH_MILLISECONDS = 30000;
const charts = [...document.querySelectorAll(".chart")];

// Charts take their colours from the page, so that they follow light and dark.
function theme() {
  const color = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
  const axis = { gridcolor: color("line"), zerolinecolor: color("unknown"), linecolor: color("line") };
  const surfaces = { paper_bgcolor: color("card"), plot_bgcolor: color("card"), hoverlabel: { bgcolor: color("shade") } };
  const font = { family: "system-ui, sans-serif", color: color("text") };
  return { layout: { ...surfaces, font, xaxis: axis, yaxis: axis, margin: { l: 70, r: 20, t: 30, b: 45 } } };
}

function draw(chart) {
  const figure = JSON.parse(chart.querySelector("script").textContent);
  // On a phone each entry of a legend has its own line, which must not be taken from the plot.
  if (figure.layout.showlegend && !chart.matches(".timeline") && chart.clientWidth < NARROW_WIDTH) {
    figure.layout.height += LEGEND_LINE * figure.data.length;
  }
  const options = { responsive: true, displayModeBar: false, showTips: false };
  Plotly.newPlot(chart, figure.data, { ...figure.layout, template: theme() }, options);
}

// The timelines of one job follow each other.
function timelineGroups() {
  const groups = [];
  for (const chart of charts.filter((each) => each.matches(".timeline"))) {
    if (chart.previousElementSibling?.matches(".timeline")) groups.at(-1).push(chart);
    else groups.push([chart]);
  }
  return groups;
}

function join(group) {
  const whole = [...group[0].layout.xaxis.range];
  const zoom = (range) => {
    for (const chart of group) {
      if (String(chart.layout.xaxis.range) !== String(range)) Plotly.relayout(chart, { "xaxis.range": [...range] });
    }
  };
  const moveCursor = (left) => group.forEach((chart) => chart.style.setProperty("--cursor", `${left}px`));
  for (const chart of group) {
    chart.on("plotly_relayout", () => zoom(chart.layout.xaxis.range));
    chart.addEventListener("mousemove", (event) => moveCursor(event.clientX - chart.getBoundingClientRect().left));
    chart.addEventListener("mouseleave", () => moveCursor(-9));
  }

  // Choosing a step or a phase zooms to it, and puts its figures in the tiles above. Each has a button for the keyboard.
  const bands = group[0].data.find((trace) => trace.customdata) ?? { base: [] };
  const above = group[0].previousElementSibling;
  const tiles = above?.matches(".tiles") ? [...above.querySelectorAll("b")] : [];
  const ofJob = ["", ...tiles.map((tile) => tile.textContent)];
  const caption = Object.assign(document.createElement("p"), { className: "chosen", role: "status" });
  const buttons = Object.assign(document.createElement("div"), { className: "zooms" });
  const choose = (index) => {
    const [title, ...figures] = bands.customdata?.[index] ?? ofJob;
    zoom(index < 0 ? whole : [bands.base[index], bands.base[index] + bands.x[index]]);
    tiles.forEach((tile, place) => (tile.textContent = figures[place]));
    caption.textContent = title;
    [...buttons.children].forEach((button, place) => (button.ariaPressed = place === index + 1));
  };
  group[0].addEventListener("click", ({ clientX, clientY }) => {
    const boxes = [...group[0].querySelectorAll(".xy99 .barlayer .point path")].map((band) => band.getBoundingClientRect());
    const hit = boxes.findIndex((box) => box.left <= clientX && clientX <= box.right && box.top <= clientY && clientY <= box.bottom);
    if (hit >= 0) choose(hit);
  });
  ["Whole run", ...(bands.meta ?? []).slice(0, 12)].forEach((name, place) => {
    const button = Object.assign(document.createElement("button"), { type: "button", textContent: name });
    button.addEventListener("click", () => choose(place - 1));
    buttons.append(button);
  });
  group[0].before(buttons);
  if (tiles.length) above.before(caption);
}

function sortBy(header) {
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
}

function copy(button) {
  // The clipboard is open only to https and localhost, so the lines are also selected.
  getSelection().selectAllChildren(button.previousElementSibling);
  navigator.clipboard?.writeText(button.previousElementSibling.textContent).then(() => (button.textContent = "Copied"), () => {});
}

// The keyboard's focus stays on its link. A table that is being sorted or scrolled is left as it is.
async function refresh(part) {
  if (document.hidden || part.querySelector(":focus:not(a)")) return;
  const answer = await fetch(location.href).catch(() => null);
  const fresh = answer?.ok && new DOMParser().parseFromString(await answer.text(), "text/html").querySelector("[data-live]");
  const focused = part.querySelector("a:focus");
  const alike = () => [...part.querySelectorAll("a")].filter((link) => link.href === focused?.href);
  const place = alike().indexOf(focused);
  if (fresh) part.replaceChildren(...fresh.childNodes);
  else part.querySelector(".updated").textContent = "These figures are no longer being updated. Reload the page.";
  alike()[place]?.focus({ preventScroll: true });
}

charts.forEach(draw);
timelineGroups().forEach(join);
document.addEventListener("click", ({ target }) => {
  if (target.closest("th")?.querySelector("button")) sortBy(target.closest("th"));
  if (target.matches(".copy")) copy(target);
});
// The address of a list says whose it is, so that a colleague who opens it gets the same one.
const address = new URL(location);
const listUser = document.querySelector("[data-user]")?.dataset.user;
if (listUser && !address.searchParams.has("user")) {
  address.searchParams.set("user", listUser);
  history.replaceState(null, "", address);
}
for (const part of document.querySelectorAll("[data-live]")) setInterval(() => refresh(part), REFRESH_MILLISECONDS);

const relayout = (change) => charts.forEach((chart) => Plotly.relayout(chart, change));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => relayout({ template: theme() }));
// A sheet is light, and the charts are drawn before the styles for printing apply.
function redraw(isPrinting) {
  document.documentElement.classList.toggle("printing", isPrinting);
  relayout({ width: isPrinting ? PRINT_WIDTH : null, template: theme() });
}
addEventListener("beforeprint", () => redraw(true));
addEventListener("afterprint", () => redraw(false));
// Plotly leaves a legend over the plot when a wider window gives it fewer lines, so such charts are drawn anew.
let drawnWidth = innerWidth;
addEventListener("resize", () => {
  if (innerWidth === drawnWidth || document.documentElement.matches(".printing")) return;
  drawnWidth = innerWidth;
  charts.filter((chart) => chart.layout.showlegend && !chart.matches(".timeline")).forEach(draw);
});
