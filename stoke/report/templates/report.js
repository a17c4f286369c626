// Sorts a table by the column whose heading is pressed. Rows without a figure stay last.
const collator = new Intl.Collator(undefined, { numeric: true });

function order(one, other, column, isText, direction) {
  const cells = [one.cells[column], other.cells[column]];
  if (isText) return direction * collator.compare(cells[0].textContent, cells[1].textContent);
  const [first, second] = cells.map((cell) => parseFloat(cell?.dataset.key));
  return isNaN(first) - isNaN(second) || direction * (first - second) || 0;
}

document.querySelectorAll("thead th").forEach((heading) => {
  const headings = [...heading.parentElement.cells];
  const column = heading.cellIndex;
  const body = heading.closest("table").tBodies[0];
  heading.addEventListener("click", () => {
    const isText = heading.classList.contains("text");
    const was = heading.getAttribute("aria-sort");
    const direction = (was ? was === "descending" : isText) ? 1 : -1;
    headings.forEach((each) => each.removeAttribute("aria-sort"));
    heading.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
    const rows = [...body.rows].sort((one, other) => order(one, other, column, isText, direction));
    rows.forEach((row) => body.append(row));
  });
});
