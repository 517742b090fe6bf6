for (const header of document.querySelectorAll(".sortable thead th")) {
  const sort = () => {
    const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of header.parentNode.children) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const compare = (a, b) => {
      const [x, y] = [a.dataset.value, b.dataset.value];
      if (x && y) return sign * (x - y);
      // Cells without a number go last, whichever way the column is sorted.
      if (x || y) return x ? -1 : 1;
      return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
    };
    const body = header.closest("table").tBodies[0];
    const column = header.cellIndex;
    body.append(...[...body.rows].sort((a, b) => compare(a.cells[column], b.cells[column])));
  };
  header.tabIndex = 0;
  header.addEventListener("click", sort);
  header.addEventListener("keydown", (event) => event.key === "Enter" && sort());
}
