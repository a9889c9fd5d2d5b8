"use strict";

const REFRESH_MS = 1000;
const parse = (html) => new DOMParser().parseFromString(html, "text/html");

function showError(where, text) {
  const alert = Object.assign(document.createElement("p"), { className: "alert", textContent: text, tabIndex: -1 });
  alert.setAttribute("role", "alert");
  where.prepend(alert);
  alert.focus();
}

async function errorIn(response) {
  return parse(await response.text()).querySelector(".alert")?.textContent ?? "The server failed.";
}

// The server drops an unused file input, which would put the originals out of step with their images.
function fieldsOf(form) {
  const fields = new FormData();
  for (const [name, value] of new FormData(form)) fields.append(name, name === "original" && !value.name ? "" : value);
  return fields;
}

// Forms are sent from here, so that a refusal leaves what was typed and chosen in place.
document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.hasAttribute("aria-busy") || (form.dataset.confirm && !confirm(form.dataset.confirm))) {
    event.preventDefault();
    return;
  }
  if (form.method !== "post" || "download" in form.dataset) return;
  event.preventDefault();
  form.querySelector(":scope > .alert")?.remove();
  form.setAttribute("aria-busy", "true");
  try {
    const response = await fetch(form.action, { method: "POST", body: fieldsOf(form) });
    if (response.redirected) {
      location.assign(response.url);
    } else if (response.ok) {
      const main = parse(await response.text()).querySelector("main");
      // Its links are relative to the address that answered, and not to this page.
      for (const link of main.querySelectorAll("a")) link.href = new URL(link.getAttribute("href"), response.url);
      document.querySelector("main").replaceWith(main);
      main.querySelector("a")?.focus();
    } else {
      showError(form, await errorIn(response));
    }
  } catch {
    showError(form, "The server could not be reached.");
  } finally {
    form.removeAttribute("aria-busy");
  }
});

// Parts that show unfinished jobs are fetched again until the jobs end.
async function refresh() {
  const busy = document.querySelectorAll("[data-busy]");
  if (!busy.length) return;
  try {
    const fresh = parse(await (await fetch(location.href)).text());
    for (const part of busy) {
      const next = fresh.getElementById(part.id);
      if (!next || next.isEqualNode(part)) continue;
      const focusable = (root) => [...root.querySelectorAll("a, button, input, [tabindex]")];
      const place = focusable(part).indexOf(document.activeElement);
      part.replaceWith(next);
      focusable(next)[place]?.focus();
    }
  } finally {
    setTimeout(refresh, REFRESH_MS);
  }
}
setTimeout(refresh, REFRESH_MS);

async function addExhibit(form, file) {
  const row = form.querySelector("template").content.firstElementChild.cloneNode(true);
  const label = row.querySelector("select");
  const held = new DataTransfer();
  held.items.add(file);
  row.querySelector("[name=image]").files = held.files;
  row.querySelector("[data-name]").textContent = file.name;
  row.querySelector("[data-remove]").addEventListener("click", () => {
    row.remove();
    form.querySelector("[data-chooser]").focus();
  });
  form.querySelector("[data-exhibits]").append(row);

  const body = new FormData();
  body.append("image", file);
  const response = await fetch(form.dataset.preview, { method: "POST", body });
  const guesses = row.querySelector("[data-guesses]");
  if (!response.ok) return showError(guesses, await errorIn(response));
  const preview = await response.json();
  row.querySelector("img").src = preview.picture;
  guesses.append("The classifier's top guesses:");
  for (const index of preview.guesses) {
    const option = label.options[index + 1];
    const button = Object.assign(document.createElement("button"), { type: "button", className: "plain", textContent: option.text });
    button.addEventListener("click", () => (label.value = option.value));
    guesses.append(button);
  }
}

document.addEventListener("change", ({ target }) => {
  if (!("chooser" in target.dataset)) return;
  for (const file of [...target.files]) addExhibit(target.form, file);
  target.value = "";
});
