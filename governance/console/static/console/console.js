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

// An upload is read again whenever something that bears on its preview changes.
document.addEventListener("change", ({ target }) => {
  const form = target.closest("[data-upload]");
  if (!form || ["name", "tier", "storage_backend"].includes(target.name)) return;
  const { file, name } = form.elements;
  const [chosen] = file.files;
  if (!chosen) return;
  if (target === file && name.value === name.defaultValue) {
    name.value = name.defaultValue = chosen.name.replace(/\.[^.]*$/, "");
  }
  file.setCustomValidity(chosen.size > form.dataset.largest ? form.dataset.tooLarge : "");
  if (form.reportValidity()) htmx.trigger(form, "reread");
});

// Plain HTTP has no clipboard, so the text is selected too.
document.addEventListener("click", async ({ target }) => {
  const source = document.getElementById(target.dataset?.copy ?? "");
  if (!source) return;
  getSelection().selectAllChildren(source);
  if (!navigator.clipboard) return;
  await navigator.clipboard.writeText(source.textContent);
  target.textContent = target.dataset.copied;
});
