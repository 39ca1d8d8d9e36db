// A cell of the grid, opened: its curve over ε, its intervals and its flags. Names enter only as text nodes.

const dialog = document.getElementById("cell");
const cellData = new Map();
const SHAPES = ["svg", "line", "path", "circle", "text"];

function element(name, attributes, ...children) {
  const made = SHAPES.includes(name) ? document.createElementNS("http://www.w3.org/2000/svg", name) : document.createElement(name);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  made.append(...children.flat(Infinity).filter(Boolean));
  return made;
}

function chart(attack, cell, others, rung) {
  const [width, height] = [Math.min(560, innerWidth - 120), 190];
  const places = attack.ladder.map((eps) => (attack.ladder[0] > 0 ? Math.log(eps) : eps)), span = places.at(-1) - places[0];
  const across = places.map((place) => (span ? 12 + ((place - places[0]) / span) * (width - 24) : width / 2));
  const highest = Math.max(...[...cell.runs.map((run) => run.ci_high), ...others.map((other) => other.curve)].flat().map(parseFloat));
  const top = Math.max(20, 20 * Math.ceil(highest / 20)), down = (value) => height * (1 - parseFloat(value) / top);
  const points = (values) => values.map((value, place) => `${across[place]} ${down(value)}`);
  const curve = (values, style, thick, dash = "") =>
    element("path", { d: `M${points(values).join("L")}`, class: "line", style, "stroke-width": thick, "stroke-dasharray": dash });
  let taken = -Infinity;
  const ticks = attack.sizes.map((size, place) => {
    const reach = 3.4 * size.length + 2, fits = across[place] - reach >= taken;
    if (fits) taken = across[place] + reach;
    return [
      element("line", { class: "tick", x1: across[place], x2: across[place], y1: place + 1 === rung ? 0 : height, y2: height + 4 }),
      fits && element("text", { x: across[place], y: height + 17, "text-anchor": "middle" }, size),
    ];
  });
  return element("svg", { class: "chart", viewBox: `-40 -10 ${width + 60} ${height + 48}`, role: "img", "aria-label": "Accuracy against ε" },
    [0, 1, 2, 3, 4].map((quarter) => [
      element("line", { class: "rule", x2: width, y1: down((top * quarter) / 4), y2: down((top * quarter) / 4) }),
      element("text", { x: -6, y: down((top * quarter) / 4), dy: ".35em", "text-anchor": "end" }, `${(top * quarter) / 4}%`),
    ]),
    ticks,
    element("text", { x: width / 2, y: height + 34, "text-anchor": "middle" }, "ε"),
    cell.runs.map((run) => element("path", {
      d: `M${[...points(run.ci_low), ...points(run.ci_high).reverse()].join("L")}z`,
      style: "--c:var(--accent)", "fill-opacity": 0.2 / cell.runs.length,
    })),
    others.map((other) => curve(other.curve, other.style, 1.5, other.dash)),
    cell.runs.length > 1 && cell.runs.map((run) => curve(run.accuracy, "--c:var(--accent)", 0.5)),
    curve(cell.curve, "--c:var(--accent)", 2.5),
    cell.curve.map((value, place) => element("circle", { cx: across[place], cy: down(value), r: 3.5, fill: "var(--accent)" })),
  );
}

function legend(keys) {
  return element("ul", { class: "legend" }, keys.map(({ title, style, dash }) => element("li", {},
    element("svg", { viewBox: "0 0 26 14" }, element("path", { d: "M1 7H25", class: "line", style, "stroke-width": 2, "stroke-dasharray": dash })),
    title)));
}

function intervals(attack, cell, hasSeeds, rung) {
  const entry = (value, low, high, transferred) => element("td", {}, value, element("small", {}, ` ${low}–${high}`),
    transferred > 0 && element("small", { class: "transferred" }, ` ‡ ${transferred} broken by transfer`));
  const line = (title, mean, entries, kind) =>
    element("tr", { class: kind }, element("th", { scope: "row" }, title), hasSeeds && element("td", {}, mean), entries);
  const heads = ["ε", ...(hasSeeds ? ["Mean", ...cell.runs.map((run) => `Seed ${run.seed}`)] : ["Accuracy (%) and its 95% interval"])];
  return element("div", { class: "scroll", tabindex: 0 }, element("table", {},
    element("thead", {}, element("tr", {}, heads.map((head) => element("th", { scope: "col" }, head)))),
    element("tbody", {},
      attack.sizes.map((size, place) => line(size, cell.curve[place],
        cell.runs.map((run) => entry(run.accuracy[place], run.ci_low[place], run.ci_high[place], run.transfer[place])),
        place + 1 === rung ? "chosen" : "")),
      attack.sizes.length > 1 && line("Ladder mean", cell.mean, cell.runs.map((run) => entry(...run.mean)), rung ? "" : "chosen"))));
}

function findings(data, cell, hasSeeds, table) {
  const raised = (key) => [...new Set(cell.runs.flatMap((run) => run[key]))];
  const flags = raised("flags").map((name) => {
    const seeds = cell.runs.filter((run) => run.flags.includes(name)).map((run) => run.seed), flag = data.flags[name];
    return element("p", { class: "warning" }, element("a", { href: `#${table}-flag-${name}` }, `† ${flag.title}`),
      hasSeeds && ` (seed ${seeds.join(", ")})`, `. ${flag.meaning} ${flag.advice}`);
  });
  const passed = raised("escalated").filter((name) => !raised("flags").includes(name)).map((name) => data.flags[name].title.toLowerCase());
  const transferred = raised("transfer").some(Boolean) && element("p", { class: "warning" },
    element("a", { href: `#${table}-transferred` }, "‡ Broken by transfer"),
    ". These images survived the attack, but not an example that was made on another model. They count as broken.");
  return [flags, transferred, element("p", { class: "note" },
    !flags.length && (data.checked ? "No flag: it passed every check. " : "No flag, but this protocol runs few checks. "),
    passed.length > 0 && `The attack tried harder after a first finding of: ${passed.join("; ")}.`)];
}

async function openCell(section, place, column, rung) {
  const number = section.dataset.cells;
  if (!cellData.has(number)) cellData.set(number, unpacked(number).json());
  const data = await cellData.get(number), line = data.lines[place], attack = data.attacks[column], cell = line.cells[column];
  const hasSeeds = line.seeds > 1;
  const others = [
    { place: attack.best, about: ", with the best ladder mean", style: "--c:#d08400", dash: "6 3" },
    { place: data.normal === attack.best ? null : data.normal, about: "", style: "--c:var(--quiet)", dash: "2 3" },
  ].filter((other) => other.place !== null && other.place !== place && data.lines[other.place].cells[column].runs.length)
    .map((other) => ({ ...other, title: data.lines[other.place].title + other.about, curve: data.lines[other.place].cells[column].curve }));
  const content = !cell.runs.length ? [element("p", {}, "This evaluation has no result yet. Run the sweep again to finish it.")] : [
    element("p", { class: "note" }, `Its clean accuracy (%) is ${line.clean}, on ${data.sample}. ${attack.meaning} `,
      hasSeeds ? `The thick line is the mean of ${cell.runs.length} of ${line.seeds} seeds. Each seed has its 95% interval over the images, as a band and in small print.`
        : "The band is the 95% interval over the images."),
    findings(data, cell, hasSeeds, section.dataset.table),
    legend([{ title: line.title, style: "--c:var(--accent)", dash: "" }, ...others]),
    chart(attack, cell, others, rung),
    intervals(attack, cell, hasSeeds, rung),
  ];
  dialog.replaceChildren(element("div", {},
    element("form", { method: "dialog" }, element("h2", { id: "cell-title" }, `${line.title}, attacked with ${attack.title}`), element("button", {}, "Close")),
    content));
  if (!dialog.open) dialog.showModal();
}

const headOf = (cell) => cell.closest("table").tHead.rows[0].cells[cell.cellIndex];

function openEntry(entry) {
  const { attack, rung } = headOf(entry).dataset;
  if (attack) openCell(entry.closest("[data-cells]"), +entry.parentElement.dataset.line, +attack, +rung);
}

on("click", "tr[data-line] td", (entry, event) => event.target.closest("a") || openEntry(entry));
on("click", "button[data-line]", (button) => openCell(button.closest("[data-cells]"), +button.dataset.line, +button.dataset.attack));
on("click", "dialog", (_, event) => (event.target === dialog || event.target.closest("a")) && dialog.close());

// The grid is one stop for the Tab key. The arrows move between its cells, and Enter opens one.
on("keydown", "[data-cells] .view .scroll", (scroll, event) => {
  const entry = event.target.matches("td") && event.target;
  const [down, across] = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key] ?? [];
  if (entry && event.key === "Enter") openEntry(entry);
  else if (down !== undefined) {
    const rows = [...scroll.querySelectorAll("tbody tr:not([hidden])")];
    const next = entry ? rows[rows.indexOf(entry.parentElement) + down]?.cells[entry.cellIndex + across] : rows[0]?.cells[1];
    if (next?.matches("td")) Object.assign(next, { tabIndex: -1 }).focus();
  } else return;
  event.preventDefault();
});
