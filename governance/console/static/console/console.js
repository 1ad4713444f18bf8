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
