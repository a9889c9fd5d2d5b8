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
  for (const [name, value] of new FormData(form)) fields.append(name, value instanceof File && !value.name ? "" : value);
  return fields;
}

// A browser will not send a file that has changed since it was picked, and does not say so.
async function whyUnsent(form) {
  for (const value of new FormData(form).values()) {
    if (value instanceof File && !(await value.slice(0, 1).arrayBuffer().then(() => true, () => false))) {
      return `${value.name} has changed or moved since you picked it. Pick it again.`;
    }
  }
  return "The server could not be reached.";
}

// The server keeps no token, so this tab keeps new ones through a reload, until Done or signing out.
const unsavedTokens = `tokens at ${location.pathname}`;
function showTokens(html) {
  const main = document.querySelector("main");
  main.replaceChildren(...parse(html).body.children);
  main.querySelector("[data-done]").addEventListener("click", () => sessionStorage.removeItem(unsavedTokens));
  main.querySelector("a").focus();
  try {
    sessionStorage.setItem(unsavedTokens, html);
  } catch {
    showError(main, "These tokens will not outlast a reload. Save them now.");
  }
}
if (!document.querySelector(".who")) sessionStorage.clear();
if (sessionStorage.getItem(unsavedTokens)) showTokens(sessionStorage.getItem(unsavedTokens));

// There may be too many buyers to list, so the server suggests some as a name is typed.
async function suggestBuyers({ target }) {
  if (!target.dataset?.buyers) return;
  const search = target.value;
  const response = await fetch(`${target.list.dataset.source}?${new URLSearchParams({ search, state: target.dataset.buyers })}`).catch(() => null);
  const names = response?.ok && !response.redirected ? await response.json() : [];
  // The browser shows only those whose name or label holds what was typed, accents and all.
  const labelFor = (name) => (name.toLowerCase().includes(search.toLowerCase()) ? "" : search);
  if (target.value === search) target.list.replaceChildren(...names.map((name) => new Option(labelFor(name), name)));
}
document.addEventListener("input", suggestBuyers);
document.addEventListener("focusin", suggestBuyers);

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
    // The form stays busy until the next page is there, so that a second click does nothing.
    if (response.redirected) return location.assign(response.url);
    if (response.ok) {
      const main = parse(await response.text()).querySelector("main");
      // Its links are relative to the address that answered, and not to this page.
      for (const link of main.querySelectorAll("a")) link.href = new URL(link.getAttribute("href"), response.url);
      showTokens(main.querySelector("[data-tokens]").outerHTML);
    } else {
      showError(form, await errorIn(response));
    }
  } catch {
    showError(form, await whyUnsent(form));
  }
  form.removeAttribute("aria-busy");
});

// The Back button may bring a page back just as it was left, with a form that has been used.
addEventListener("pageshow", (event) => event.persisted && location.reload());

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

// Dragging across the picture fills in the box, in the file's own pixels, and typing one shows it.
function drawBoxes(row, { width, height }) {
  const [picture, field, outline] = ["img", "[name=box]", "[data-box]"].map((name) => row.querySelector(name));
  const show = () => {
    const [left, top, right, bottom] = field.value.match(/\d+/g) ?? [];
    outline.hidden = bottom === undefined;
    outline.style.inset = [top / height, 1 - right / width, 1 - bottom / height, left / width].map((share) => `${100 * share}%`).join(" ");
  };
  const pixel = (event) => {
    const within = (share, side) => Math.round(side * Math.min(1, Math.max(0, share)));
    return [within(event.offsetX / picture.clientWidth, width), within(event.offsetY / picture.clientHeight, height)];
  };
  let start;
  picture.addEventListener("pointerdown", (event) => {
    picture.setPointerCapture(event.pointerId);
    start = pixel(event);
  });
  picture.addEventListener("pointermove", (event) => {
    if (!picture.hasPointerCapture(event.pointerId)) return;
    const [[x, y], [toX, toY]] = [start, pixel(event)];
    field.value = x === toX || y === toY ? "" : [Math.min(x, toX), Math.min(y, toY), Math.max(x, toX), Math.max(y, toY)].join(", ");
    show();
  });
  field.addEventListener("input", show);
}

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

  if ((await file.slice(0, 2).text()) === "PK") {
    row.querySelector("[data-details]").hidden = true;
    return row.querySelector("[data-guesses]").append("A log. Its labels.csv is used, if it has one.");
  }
  const body = new FormData();
  body.append("image", file);
  const response = await fetch(form.dataset.preview, { method: "POST", body });
  const guesses = row.querySelector("[data-guesses]");
  if (!response.ok) return showError(guesses, await errorIn(response));
  const preview = await response.json();
  row.querySelector("img").src = preview.picture;
  drawBoxes(row, preview);
  const doubt = () => (row.querySelector("[data-doubt]").hidden = !preview.unlikely.includes(label.selectedIndex - 1));
  label.addEventListener("change", doubt);
  doubt();
  guesses.append("It most likely shows:");
  for (const index of preview.guesses) {
    const option = label.options[index + 1];
    const button = Object.assign(document.createElement("button"), { type: "button", className: "plain", textContent: option.text });
    button.addEventListener("click", () => {
      label.value = option.value;
      doubt();
    });
    guesses.append(button);
  }
}

document.addEventListener("change", ({ target }) => {
  if (!("chooser" in target.dataset)) return;
  for (const file of [...target.files]) addExhibit(target.form, file);
  target.value = "";
});
