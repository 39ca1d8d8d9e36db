// The contents list, one table at a time, the colour scheme, terms, and picking out a curve.

const root = document.documentElement, contents = document.getElementById("contents"), tip = document.getElementById("tip");
const articles = [...document.querySelectorAll("article")];

function showTable() {
  const target = document.getElementById(location.hash.slice(1));
  const chosen = target?.closest("article") ?? articles.find((article) => !article.hidden), wasHidden = chosen?.hidden;
  for (const article of articles) article.hidden = article !== chosen;
  for (const item of document.querySelectorAll("li[data-table]")) item.classList.toggle("chosen", item.dataset.table === chosen.id);
  if (wasHidden) target.scrollIntoView();
}
addEventListener("hashchange", showTable);
showTable();

const reading = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) {
    document.querySelector(`nav a[href="#${target.id}"]`)?.classList.toggle("reading", isIntersecting);
  }
}, { rootMargin: "-20% 0px -79% 0px" });
for (const section of document.querySelectorAll("section")) reading.observe(section);

on("click", "#contents", () => { contents.ariaExpanded = contents.ariaExpanded !== "true"; });
on("click", "nav a", () => { contents.ariaExpanded = false; });
on("click", "#scheme", () => {
  const isDark = root.dataset.scheme ? root.dataset.scheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.scheme = isDark ? "light" : "dark";
});

function explain(term, event) {
  event.preventDefault();
  Object.assign(tip, { textContent: document.getElementById(term.hash.slice(1)).textContent, hidden: false });
  const { left, bottom } = term.getBoundingClientRect();
  tip.style.left = `${Math.max(8, Math.min(left, root.clientWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${bottom + scrollY + 6}px`;
}
for (const type of ["mouseout", "focusout", "click"]) on(type, "body", () => { tip.hidden = true; });
for (const type of ["mouseover", "focusin", "click"]) on(type, ".term", explain);
on("keydown", "body", (_, event) => { tip.hidden ||= event.key === "Escape"; });

function pickOut(key, isPicked) {
  const colour = (path) => path.style.getPropertyValue("--c"), own = colour(key.querySelector("path"));
  const paths = [...key.closest(".panel, figure").querySelectorAll(".chart path")];
  const isDrawn = paths.some((path) => colour(path) === own);
  for (const path of paths) path.classList.toggle("faded", isPicked && isDrawn && colour(path) !== own);
}
for (const type of ["mouseover", "focusin"]) on(type, "figure .legend li", (key) => pickOut(key, true));
for (const type of ["mouseout", "focusout"]) on(type, "figure .legend li", (key) => pickOut(key, false));
