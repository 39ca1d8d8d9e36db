// Downloads and long tables travel inside the page, gzipped, and are unpacked when they are wanted.

function unpacked(number) {
  const text = atob(document.getElementById(`attachment-${number}`).textContent);
  const bytes = new Uint8Array(text.length).map((_, place) => text.charCodeAt(place));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

// Also for elements that are unpacked later.
function on(type, selector, handle) {
  document.addEventListener(type, (event) => {
    const target = event.target.closest?.(selector);
    if (target) handle(target, event);
  }, true);
}

function save(href, name) {
  Object.assign(document.createElement("a"), { href, download: name }).click();
}

on("click", "[data-download]", async (button) => {
  const address = URL.createObjectURL(await unpacked(button.dataset.attachment).blob());
  save(address, button.dataset.download);
  setTimeout(() => URL.revokeObjectURL(address), 60_000);
});

on("click", "[data-picture]", (button) => save(button.closest("figure").querySelector("img").src, button.dataset.picture));

on("toggle", "details[open]", async (details) => {
  const place = details.querySelector("[data-unpack]:empty");
  if (place) place.innerHTML = await unpacked(place.dataset.unpack).text();
});
