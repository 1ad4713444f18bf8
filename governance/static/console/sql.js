const editor = document.getElementById("editor");
const { sql, run, compare, cancel, id: queryId } = editor.elements;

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
  const { insert, recall } = event.target.dataset;
  if (recall) sql.value = recall;
  else if (insert) sql.setRangeText(insert, sql.selectionStart, sql.selectionEnd, "end");
  else return;
  event.preventDefault();
  sql.focus();
});

// Fetched, so that a refusal does not take the page and its statement away.
document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.id !== "export") return;
  event.preventDefault();
  const request = { method: "POST", body: new FormData(form), headers: { "HX-Request": "true" } };
  const response = await fetch(form.action, request).catch(() => null);
  if (response?.headers.has("Content-Disposition")) {
    const href = URL.createObjectURL(await response.blob());
    Object.assign(document.createElement("a"), { href, download: "answer.csv" }).click();
    return URL.revokeObjectURL(href);
  }
  const said = (await response?.text()) ?? "";
  const notice = said.includes("data-problem") ? said : document.getElementById("no-answer").innerHTML;
  document.getElementById("answer").insertAdjacentHTML("afterbegin", notice);
});
