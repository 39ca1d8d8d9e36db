// Sorting any table, and choosing and filtering the views of a grid.

const byName = new Intl.Collator("en", { numeric: true }).compare;
const firstOrder = new WeakMap();

// Gaps come last in either direction, and collapsed rows after them.
function sortBy(head, direction) {
  const table = head.closest("table"), body = table.tBodies[0], column = head.cellIndex;
  if (!firstOrder.has(table)) firstOrder.set(table, [...body.rows]);
  const isWords = column === 0 || head.classList.contains("words"), sign = direction === "ascending" ? 1 : -1;
  const lines = firstOrder.get(table).map((row) => {
    const text = row.cells[column].textContent, value = isWords ? 0 : parseFloat(text);
    return { row, text, value, last: 2 * row.classList.contains("collapsed") + Number.isNaN(value) };
  });
  if (direction) lines.sort((a, b) => a.last - b.last || sign * (isWords ? byName(a.text, b.text) : a.value - b.value) || 0);
  body.replaceChildren(...lines.map((line) => line.row));
  for (const each of head.parentElement.cells) each.ariaSort = each === head ? direction : null;
}

on("click", ".sheet thead th", (head) => {
  const isWords = head.cellIndex === 0 || head.classList.contains("words");
  const turns = isWords ? ["ascending", "descending", null] : ["descending", "ascending", null];
  sortBy(head, turns[(turns.indexOf(head.ariaSort) + 1) % 3]);
  head.closest(".scroll").scrollTop = 0;
});

function filter(browser) {
  const words = (browser.querySelector("input")?.value ?? "").toLowerCase().split(/\s+/);
  const choices = [...browser.querySelectorAll("[data-filter]")].filter((select) => select.value);
  const rows = [...browser.querySelector(".view tbody").rows];
  for (const row of rows) {
    const names = [...row.querySelectorAll("th, .words")].map((cell) => cell.textContent).join(" ").toLowerCase();
    const typable = `${names} ${names.replaceAll("∞", "inf").replaceAll("ε", "eps")}`;
    row.hidden = !words.every((word) => typable.includes(word))
      || choices.some((select) => row.dataset[select.dataset.filter] !== select.value);
  }
  const shown = rows.filter((row) => !row.hidden).length;
  browser.querySelector("output").value = shown < rows.length ? `${shown} of ${rows.length} shown` : "";
}

// The new view keeps the filters, and the sorting if it has a column of that name.
async function showView(browser, number) {
  browser.dataset.wanted = number;
  const content = await unpacked(number).text(), view = browser.querySelector(".view");
  if (browser.dataset.wanted !== number) return;
  const title = (head) => head.firstChild.firstChild.textContent, sorted = view.querySelector("[aria-sort]");
  const { scrollLeft, scrollTop } = view.querySelector(".scroll");
  view.innerHTML = content;
  const same = sorted && [...view.querySelectorAll("thead th")].find((head) => title(head) === title(sorted));
  if (same) sortBy(same, sorted.ariaSort);
  filter(browser);
  view.querySelector(".scroll").scrollTo(scrollLeft, scrollTop);
  for (const button of browser.querySelectorAll("[data-view]")) button.ariaPressed = button.dataset.view === number;
}

on("click", "[data-view]", (button) => {
  const browser = button.closest(".browser"), select = browser.querySelector("[data-views]");
  if (select) select.value = "";
  showView(browser, button.dataset.view);
});

on("change", "[data-views]", (select) => {
  const browser = select.closest(".browser");
  showView(browser, select.value || browser.querySelector("[data-view]").dataset.view);
});

on("input", ".browser input, [data-filter]", (control) => filter(control.closest(".browser")));

// A browser may put back what was chosen before a reload, which the table would not show.
addEventListener("pageshow", (event) => {
  if (!event.persisted) for (const control of document.querySelectorAll(".controls :is(input, select)")) control.value = "";
});
