// Keeps every cell of a table in view. A table that is too wide wraps its cells. If that is not
// enough, each row becomes a card, whose cells are labelled from the table's head.

export function fitTables(root) {
  const frames = root.matches?.(".table") ? [root] : root.querySelectorAll(".table");
  for (const frame of frames) {
    const isTooWide = () => frame.scrollWidth > frame.clientWidth;
    frame.classList.remove("wrapped", "stacked");
    if (isTooWide()) frame.classList.add("wrapped");
    if (isTooWide()) {
      labelCells(frame);
      frame.classList.replace("wrapped", "stacked");
    }
  }
}

function labelCells(frame) {
  const heads = [...frame.querySelectorAll("thead th")];
  const labels = heads.flatMap((head) => Array(head.colSpan).fill(head.textContent.trim()));
  for (const row of frame.querySelectorAll("tbody tr")) {
    let column = 0;
    for (const cell of row.cells) {
      if (labels[column] && cell.colSpan === 1) cell.dataset.label = labels[column];
      cell.classList.toggle("blank", !cell.textContent.trim() && !cell.querySelector("input, meter, svg"));
      column += cell.colSpan;
    }
  }
}
