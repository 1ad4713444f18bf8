// Pages hold rows and secrets, so htmx may keep no copy of one in the browser's storage.
htmx.config.historyCacheSize = 0;
htmx.config.refreshOnHistoryMiss = true;

document.addEventListener("htmx:configRequest", ({ detail }) => {
  detail.headers["X-CSRFToken"] = document.querySelector("[name=csrfmiddlewaretoken]")?.value;
});

// htmx drops an error's body. Show its explanation where the answer would have gone.
document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  if (detail.xhr.status < 400) return;
  if (!detail.serverResponse.includes("data-problem")) {
    detail.serverResponse = document.getElementById("no-answer").innerHTML;
  }
  Object.assign(detail, {
    shouldSwap: true,
    isError: false,
    ignoreTitle: true,
    selectOverride: "[data-problem]",
    swapOverride: "innerHTML",
  });
});

document.addEventListener("htmx:sendError", ({ detail }) => {
  detail.target.innerHTML = document.getElementById("no-answer").innerHTML;
});

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

// The server would answer a double click only once, but the browser would drop that answer's cookies.
document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (event.detail > 1 && button?.form && button.type === "submit") event.preventDefault();
});

// On a narrow screen, the current tab may lie beyond the edge.
addEventListener("load", () => {
  for (const tab of document.querySelectorAll(".tabs [aria-current]")) {
    const [own, all] = [tab, tab.parentElement].map((each) => each.getBoundingClientRect());
    tab.parentElement.scrollLeft += own.left - all.left - (all.width - own.width) / 2;
  }
});

// A proposal's reason has no bearing on its preview.
document.addEventListener("change", ({ target }) => {
  if (target.form?.matches("#proposal") && target.name !== "reason") htmx.trigger(target.form, "reread");
});

// A list's ticks belong to the form "selection", whose buttons wait for the first, or for exactly one.
function showSelection() {
  const ticks = [...document.querySelectorAll("[form=selection]:enabled")];
  const all = document.querySelector("[data-tick-all]");
  if (!all) return;
  const count = ticks.filter((tick) => tick.checked).length;
  all.checked = count > 0 && count === ticks.length;
  all.indeterminate = count > 0 && count < ticks.length;
  for (const button of document.querySelectorAll("#selection button")) {
    button.disabled = "forOne" in button.dataset ? count !== 1 : count === 0;
  }
}
for (const moment of ["pageshow", "htmx:afterSettle"]) addEventListener(moment, showSelection);
document.addEventListener("change", ({ target }) => {
  if (target.matches("[data-tick-all]")) {
    for (const tick of document.querySelectorAll("[form=selection]:enabled")) tick.checked = target.checked;
  }
  showSelection();
});

document.addEventListener("click", ({ target }) => {
  const menu = target.closest("[data-menu]");
  if (menu) menu.ariaExpanded = menu.ariaExpanded !== "true";
  if (target.closest("[data-theme-switch]")) {
    const page = document.documentElement;
    Alpine.$data(page).switchTheme(page.classList.contains("dark") ? "light" : "dark");
  }
});

// "/" goes to the search box, and the arrows go from it through the results.
document.addEventListener("keydown", (event) => {
  const box = [...document.querySelectorAll("[data-search]")].at(-1);
  if (!box || event.ctrlKey || event.metaKey || event.altKey) return;
  const stops = [box, ...document.querySelectorAll("[data-hit]")];
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.key === "/" && !event.target.matches("input:not([type=checkbox]), textarea, select")) {
    event.preventDefault();
    if (!box.checkVisibility()) document.querySelector("[data-menu]").click();
    box.focus();
    box.select();
  } else if (step && stops.includes(event.target)) {
    event.preventDefault();
    stops[stops.indexOf(event.target) + step]?.focus();
  }
});

// The theme hides a page until its scripts have run, and a hidden field loses its autofocus.
addEventListener("load", () => {
  const box = document.querySelector("[data-search][autofocus]");
  if (document.activeElement === document.body) document.querySelector("[autofocus]")?.focus();
  box?.focus();
  box?.setSelectionRange(box.value.length, box.value.length);
});

// A fragment that refreshes itself stays scrolled to where it was.
document.addEventListener("htmx:beforeSwap", ({ detail: { target } }) => {
  if (!target.matches("[id][hx-trigger^=every]")) return;
  const boxes = () => [...document.querySelectorAll(`#${target.id} :is(.scrolls, .timeline), .scrolls:has(#${target.id})`)];
  const places = boxes().map((box) => [box.scrollLeft, box.scrollTop]);
  const restore = () => boxes().forEach((box, n) => box.scrollTo(...(places[n] ?? [0, 0])));
  document.addEventListener("htmx:afterSwap", restore, { once: true });
});

// The keyboard can scroll only what it can focus.
function letScroll() {
  for (const box of document.querySelectorAll(".console :is(.scrolls, pre)")) {
    if (box.scrollWidth > box.clientWidth) box.tabIndex = 0;
  }
}
for (const moment of ["load", "resize", "htmx:afterSettle"]) addEventListener(moment, letScroll);

// An upload is read again whenever something that bears on its preview changes.
document.addEventListener("change", (event) => {
  const { target } = event;
  const form = target.closest("[data-upload]");
  if (form && target.type === "file") event.stopPropagation(); // Unfold would put its name in the nearest text field.
  if (!form || ["name", "tier", "storage_backend"].includes(target.name)) return;
  const { file, name } = form.elements;
  const [chosen] = file.files;
  if (!chosen) return;
  if (target === file && name && ["", name.dataset.suggested].includes(name.value)) {
    name.value = name.dataset.suggested = chosen.name.replace(/\.[^.]*$/, "");
  }
  file.setCustomValidity(chosen.size > form.dataset.largest ? form.dataset.tooLarge : "");
  if (form.reportValidity()) htmx.trigger(form, "reread");
}, { capture: true });

// Plain HTTP has no clipboard, so the text is selected too.
document.addEventListener("click", async ({ target }) => {
  const source = document.getElementById(target.dataset?.copy ?? "");
  if (!source) return;
  getSelection().selectAllChildren(source);
  if (!navigator.clipboard) return;
  await navigator.clipboard.writeText(source.textContent);
  target.textContent = target.dataset.copied;
});
