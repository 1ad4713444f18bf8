const editor = document.getElementById("editor");
const { sql, schema, run, compare, cancel, id: queryId } = editor.elements;

function setRunning(running) {
  run.disabled = compare.disabled = running;
  cancel.disabled = !running;
}

// The page names each query, so that it can cancel one that has not answered.
editor.addEventListener("htmx:configRequest", ({ detail }) => {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  queryId.value = Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
  detail.parameters.id = queryId.value;
});
editor.addEventListener("htmx:beforeSend", () => setRunning(true));
editor.addEventListener("htmx:afterRequest", () => {
  setRunning(false);
  htmx.trigger(document.body, "ran");
});

// A quick press can reach the server before its query does, so it is repeated.
cancel.addEventListener("click", async () => {
  const values = { query: queryId.value };
  cancel.disabled = true;
  while (run.disabled && queryId.value === values.query) {
    await htmx.ajax("POST", cancel.dataset.url, { source: "#history", target: "#history", values });
    await new Promise((resume) => setTimeout(resume, 500));
  }
});

sql.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  run.click();
});

document.addEventListener("click", (event) => {
  const { insert, recall, schema: place } = event.target.dataset;
  if (recall) show({ text: recall, place });
  else if (insert) sql.setRangeText(insert, sql.selectionStart, sql.selectionEnd, "end");
  else return;
  event.preventDefault();
  sql.focus();
});

function show({ text, place }) {
  sql.value = text;
  if (place === schema.value || ![...schema.options].some((each) => each.value === place)) return;
  schema.value = place;
  schema.dispatchEvent(new Event("change", { bubbles: true }));
}

// The statement and its schema stay in this tab, unless the address brings others.
const KEPT = `carbon-sql ${document.querySelector("main[data-user]").dataset.user}`;
addEventListener("pagehide", () => sessionStorage.setItem(KEPT, JSON.stringify({ text: sql.value, place: schema.value })));
const kept = JSON.parse(sessionStorage.getItem(KEPT));
if (kept && (!location.search || performance.getEntriesByType("navigation")[0]?.type === "reload")) show(kept);
