// Only the findings in view become elements, so the page stays quick however many there are.
const AT_A_TIME = 50;
const byId = (id) => document.getElementById(id);
const findings = JSON.parse(byId("data").textContent);
for (const each of findings) {
  each.words = [each.target, each.rewrite, each.places, each.elsewhere].join("\n").toLowerCase();
}
let chosen = [];

function card(finding) {
  const element = byId("finding").content.cloneNode(true);
  for (const slot of element.querySelectorAll("[data-text]")) slot.textContent = finding[slot.dataset.text];
  element.querySelector(".rule").hidden = !finding.rule;
  element.querySelector("button").addEventListener("click", async ({ target }) => {
    await navigator.clipboard.writeText(finding.markdown);
    target.textContent = "Copied";
  });
  return element;
}

function showMore() {
  const list = byId("findings");
  list.append(...chosen.slice(list.children.length, list.children.length + AT_A_TIME).map(card));
  byId("more").hidden = list.children.length === chosen.length;
  byId("tally").textContent = `${chosen.length.toLocaleString("en")} of ${findings.length.toLocaleString("en")}`;
}

function choose() {
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  const [key, needsRule] = [byId("order").value, byId("general").checked];
  chosen = findings.filter((each) => (each.rule || !needsRule) && words.every((word) => each.words.includes(word)));
  chosen.sort((one, other) => other[key] - one[key]);
  byId("findings").replaceChildren();
  showMore();
}

for (const id of ["filter", "order", "general"]) byId(id).addEventListener("input", choose);
byId("more").addEventListener("click", showMore);
choose();
