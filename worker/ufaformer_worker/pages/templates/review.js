"use strict";
const cards = [...document.querySelectorAll("article")];
const exportButton = document.getElementById("export");
const given = [];
let current = 0;
let stored = true;

// Verdicts outlive a reload where the browser lets a local file have storage.
function remember(action) {
  try {
    return action(localStorage);
  } catch {
    stored = false;
  }
}

const storageKey = (card) => `ufaformer:${card.dataset.key}`;
const judged = () => cards.filter((card) => card.dataset.verdict);

function select(index) {
  if (!cards.length) return;
  const zoomed = cards[current].classList.contains("zoomed");
  cards[current].classList.remove("current", "zoomed");
  current = Math.max(0, Math.min(cards.length - 1, index));
  cards[current].classList.add("current");
  cards[current].classList.toggle("zoomed", zoomed);
  cards[current].focus({ preventScroll: true });
  cards[current].scrollIntoView({ block: "nearest" });
}

function setVerdict(card, verdict) {
  if (verdict) card.dataset.verdict = verdict;
  else delete card.dataset.verdict;
  remember((storage) => (verdict ? storage.setItem(storageKey(card), verdict) : storage.removeItem(storageKey(card))));
  showCount();
}

function showCount() {
  const count = judged().length;
  document.getElementById("count").textContent = count;
  exportButton.disabled = !count;
}

function judge(verdict) {
  const card = cards[current];
  if (!card?.dataset.export) return;
  given.push([current, card.dataset.verdict]);
  setVerdict(card, verdict);
}

function undo() {
  if (!given.length) return;
  const [index, before] = given.pop();
  setVerdict(cards[index], before);
  select(index);
}

function exportVerdicts() {
  const lines = judged().map((card) => `${card.dataset.export}, "manipulated": ${card.dataset.verdict}}\n`);
  if (!lines.length) return;
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(lines, { type: "application/x-ndjson" }));
  link.download = "verdicts.jsonl";
  link.click();
}

const next = () => select(current + 1);
const previous = () => select(current - 1);
const keys = {
  m: () => (judge("true"), next()),
  a: () => (judge("false"), next()),
  u: undo,
  j: next,
  arrowright: next,
  k: previous,
  arrowleft: previous,
  z: () => (cards[current]?.classList.toggle("zoomed"), select(current)),
  e: exportVerdicts,
};

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if (!Object.hasOwn(keys, key) || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  // A key that is held down must not judge posts that nobody has looked at.
  if (!(event.repeat && "mae".includes(key))) keys[key]();
});
document.addEventListener("click", (event) => {
  const card = event.target.closest("article");
  if (!card) return;
  select(cards.indexOf(card));
  if (event.target.value) judge(event.target.value);
});
exportButton.addEventListener("click", exportVerdicts);
addEventListener("beforeunload", (event) => {
  if (!stored && given.length) event.preventDefault();
});

for (const card of cards) {
  const verdict = card.dataset.export && remember((storage) => storage.getItem(storageKey(card)));
  if (verdict === "true" || verdict === "false") card.dataset.verdict = verdict;
}
showCount();
select(cards.findIndex((card) => !card.dataset.verdict));
