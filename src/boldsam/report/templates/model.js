"use strict";
// Users' text is only ever read and written as textContent.

function setUpMatrix(table, panel) {
  const rows = [...table.tBodies[0].rows];
  const buttonAt = (row, column) => rows[row]?.cells[column + 1]?.querySelector("button");
  const placeOf = (button) => [button.closest("tr").sectionRowIndex, button.parentNode.cellIndex - 1];
  const nameOf = (at) => rows[at].cells[0].textContent;
  const buttons = table.querySelectorAll("button");
  let reachable = buttons[0], pressed = buttons[0];
  buttons.forEach((button) => (button.tabIndex = -1));

  // The matrix is one stop for the Tab key.
  function makeReachable(button) {
    reachable.tabIndex = -1;
    (reachable = button).tabIndex = 0;
  }

  // Scrolls a large matrix to a cell, and leaves the page where it is.
  function reveal(button) {
    const frame = table.parentNode, seen = frame.getBoundingClientRect(), own = button.getBoundingClientRect();
    const labels = table.tHead.rows[0].cells[0].getBoundingClientRect();
    if (own.left < labels.right || own.right > seen.right) frame.scrollLeft += own.left - seen.left - seen.width / 2;
    if (own.top < labels.bottom || own.bottom > seen.bottom) frame.scrollTop += own.top - seen.top - seen.height / 2;
  }

  function open(button) {
    const [row, column] = placeOf(button), count = Number(button.textContent);
    const cards = document.getElementById(`c${row}-${column}`)?.content;
    const shown = cards?.children.length ?? 0;
    pressed.removeAttribute("aria-pressed");
    (pressed = button).setAttribute("aria-pressed", "true");
    makeReachable(button);
    reveal(button);
    panel.querySelector("h3").textContent =
      `“${nameOf(row)}” ` + (row === column ? "answered rightly" : `taken for “${nameOf(column)}”`);
    const which = shown ? `Here are the ${shown} that the model was surest of` : "The page had no room for them, and the predictions file names them";
    panel.querySelector(".quiet").textContent =
      `${count.toLocaleString("en")} test example${count === 1 ? "" : "s"}.` +
      (shown < count ? ` ${which}.` : "");
    const list = panel.querySelector(".cards");
    list.replaceChildren(cards?.cloneNode(true) ?? "");
    list.scrollTop = 0;
  }

  function openAndShow(button) {
    open(button);
    if (panel.getBoundingClientRect().top > innerHeight - 160) panel.scrollIntoView({ block: "center" });
  }

  table.addEventListener("click", ({ target }) => target.matches("button") && openAndShow(target));
  table.addEventListener("keydown", (event) => {
    const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
    if (!step) return;
    event.preventDefault();
    // Empty cells are skipped. A step up or down goes to the nearest full cell of the next row.
    const [row, column] = placeOf(event.target);
    let best = null, least = Infinity;
    for (const button of buttons) {
      const [down, right] = placeOf(button).map((at, axis) => at - [row, column][axis]);
      const ahead = down * step[0] + right * step[1];
      const cost = ahead * rows.length + Math.abs(right);
      if (ahead > 0 && (step[0] || !down) && cost < least) [best, least] = [button, cost];
    }
    if (best) makeReachable(best), best.focus();
  });

  const shortcuts = [...document.querySelectorAll("[data-cell]")];
  const cellOf = (shortcut) => buttonAt(...shortcut.dataset.cell.split("-").map(Number));
  shortcuts.forEach((one) => one.addEventListener("click", () => openAndShow(cellOf(one))));
  open(shortcuts.length ? cellOf(shortcuts[0]) : buttons[0]);
}

function setUpThreshold(slider, curve) {
  const stops = JSON.parse(slider.dataset.stops), point = curve.querySelector("i");

  function moveTo(at) {
    const [threshold, left, top, words] = stops[(slider.value = at)];
    Object.assign(point.style, { left: `${100 * left}%`, top: `${100 * top}%`, display: "block" });
    slider.setAttribute("aria-valuetext", (document.querySelector("output").textContent = words));
    for (const card of document.querySelectorAll("[data-score]"))
      card.className = Number(card.dataset.score) >= threshold ? "over" : "under";
  }

  function drag(event) {
    const box = curve.getBoundingClientRect();
    const distances = stops.map(([, left, top]) =>
      Math.hypot(box.left + left * box.width - event.clientX, box.top + top * box.height - event.clientY));
    moveTo(distances.indexOf(Math.min(...distances)));
  }

  curve.addEventListener("pointerdown", (event) => (curve.setPointerCapture(event.pointerId), drag(event)));
  curve.addEventListener("pointermove", (event) => curve.hasPointerCapture(event.pointerId) && drag(event));
  slider.addEventListener("input", () => moveTo(slider.value));
  document.getElementById("stored").addEventListener("click", () => moveTo(slider.defaultValue));
  moveTo(slider.value);
}

const slider = document.getElementById("slider");
if (slider) setUpThreshold(slider, document.getElementById("curve"));
const cell = document.getElementById("cell");
if (cell) setUpMatrix(document.getElementById("matrix"), cell);

// A browser's own controls hide their play button in so narrow a card. One clip plays at a time.
addEventListener("click", ({ target }) => {
  const button = target.closest(".play"), audio = button?.nextElementSibling;
  if (!audio) return;
  const wasPlaying = !audio.paused;
  for (const other of document.querySelectorAll("audio")) other.pause();
  audio.onplay = audio.onpause = () => button.setAttribute("aria-pressed", !audio.paused);
  if (wasPlaying) return;
  audio.currentTime = 0;
  audio.play().catch((error) => error.name === "AbortError" || reportError(error));
});
