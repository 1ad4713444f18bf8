// What was typed in a form is kept in this tab until the next page of the console. If that is the
// form's own page, and does not say that it was done, the values go back in. So they outlive an
// ended session and a refusal. Only what the person changed is kept: the rest may be stale.
const DRAFT = "carbon-draft";
const whereAndWho = () => location.pathname + " " + document.querySelector("main[data-user]").dataset.user;
const isTick = (field) => ["checkbox", "radio"].includes(field.type);
const nameOf = (field) => JSON.stringify([field.form.getAttribute("action"), field.name, isTick(field) && field.value]);

function valueOf(field, initially = false) {
  if (isTick(field)) return initially ? field.defaultChecked : field.checked;
  if (!field.options) return initially ? field.defaultValue : field.value;
  return [...field.options].filter((each) => (initially ? each.defaultSelected : each.selected)).map((each) => each.value);
}

function fieldsOf(form) {
  const fields = form.querySelectorAll(":is(input, select, textarea)[name]");
  return [...fields].filter((field) => !["hidden", "password", "file"].includes(field.type));
}

document.addEventListener("submit", ({ target: form }) => {
  if (!form.matches("main[data-user] form[method=post]")) return;
  // A form that came back with errors starts with what was typed before.
  const wasRefused = form.querySelector(".errorlist, .notice.bad");
  const isTyped = (field) => `${valueOf(field)}` !== `${valueOf(field, true)}` || (wasRefused && field.matches("textarea, [type=text]"));
  const values = Object.fromEntries(fieldsOf(form).filter(isTyped).map((field) => [nameOf(field), valueOf(field)]));
  sessionStorage.setItem(DRAFT, JSON.stringify({ owner: whereAndWho(), values }));
}, { capture: true });

// A form that was answered in place still has its values.
document.addEventListener("htmx:afterRequest", ({ detail: { elt, xhr } }) => {
  const leaves = ["HX-Redirect", "HX-Refresh"].some((name) => xhr?.getResponseHeader(name));
  if (elt.matches("form[method=post]") && !leaves) sessionStorage.removeItem(DRAFT);
});

function putBack(values) {
  for (const field of [...document.querySelectorAll("main form[method=post]")].flatMap(fieldsOf)) {
    const value = values[nameOf(field)];
    if (value === undefined) continue;
    delete values[nameOf(field)];
    if (isTick(field)) field.checked = value;
    else if (field.options) for (const each of field.options) each.selected = value.includes(each.value);
    else field.value = value;
    field.closest("details")?.setAttribute("open", "");
    field.dispatchEvent(new Event("change", { bubbles: true }));
  }
}

addEventListener("DOMContentLoaded", () => {
  if (!document.querySelector("main[data-user]")) return;
  const draft = JSON.parse(sessionStorage.getItem(DRAFT));
  sessionStorage.removeItem(DRAFT);
  if (draft?.owner !== whereAndWho() || document.querySelector("[data-done]")) return;
  putBack(draft.values);
  document.addEventListener("htmx:afterSettle", () => putBack(draft.values)); // Some forms come later.
});
