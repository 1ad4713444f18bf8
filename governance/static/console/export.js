// An export is fetched, so that a refusal does not take the page and its statement away.
document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.id !== "export") return;
  event.preventDefault();
  const request = { method: "POST", body: new FormData(form), headers: { "HX-Request": "true" } };
  const response = await fetch(form.action, request).catch(() => null);
  if (response?.headers.has("Content-Disposition")) {
    const href = URL.createObjectURL(await response.blob());
    const [, download] = response.headers.get("Content-Disposition").match(/"(.*)"/);
    Object.assign(document.createElement("a"), { href, download }).click();
    return URL.revokeObjectURL(href);
  }
  const said = (await response?.text()) ?? "";
  const notice = said.includes("data-problem") ? said : document.getElementById("no-answer").innerHTML;
  document.getElementById("answer").insertAdjacentHTML("afterbegin", notice);
});
