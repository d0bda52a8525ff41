// Gives every table a CSV button. A list with several pages is exported whole.
(() => {
  const NUMBER = /^[-+]?\d+(,\d{3})*(\.\d+)?(e[-+]?\d+)?$/;
  const FORMULA = /^[=+\-@\uFF1D\uFF0B\uFF0D\uFF20]/;

  function field(cell) {
    const copy = cell.cloneNode(true);
    copy.querySelectorAll("form, button, .button").forEach((control) => control.remove());
    copy.querySelectorAll("time").forEach((time) => (time.textContent = time.dateTime));
    copy.querySelectorAll("br").forEach((lineBreak) => lineBreak.replaceWith(" "));
    const text = (cell.dataset.csv ?? copy.textContent).replace(/\s+/g, " ").trim();
    if (NUMBER.test(text)) return text.replaceAll(",", "");
    // Where lists are split at semicolons, what follows one would start a cell too.
    const inert = text.split(";").map((part) => (FORMULA.test(part.trim()) ? `'${part}` : part));
    return `"${inert.join(";").replaceAll('"', '""')}"`;
  }

  const lines = (rows) => [...rows].map((row) => [...row.cells].map(field).join(","));
  const tablesOf = (root) => [...root.querySelectorAll("main table")];
  const pagerOf = (table) => table.closest(".card")?.querySelector(".pager");

  async function allLines(table) {
    if (!pagerOf(table)) return lines(table.rows);
    const found = lines(table.tHead?.rows ?? []);
    const position = tablesOf(document).indexOf(table);
    const url = new URL(location.href);
    for (let number = 1, more = true; more; number++) {
      url.searchParams.set("page", number);
      const page = new DOMParser().parseFromString(await (await fetch(url)).text(), "text/html");
      const part = tablesOf(page)[position];
      found.push(...lines(part.tBodies[0].rows));
      more = pagerOf(part)?.querySelector("[rel=next]");
    }
    return found;
  }

  async function download(table) {
    // The byte order mark is what makes Excel read UTF-8.
    const file = new Blob(["\uFEFF", (await allLines(table)).join("\r\n"), "\r\n"], { type: "text/csv" });
    const name = document.title.toLowerCase().replace(/[^a-z0-9]+/g, "-");
    Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: `${name}.csv` }).click();
  }

  function addButtons() {
    for (const table of tablesOf(document).filter((table) => !table.closest("[data-live], .timeline"))) {
      if (table.nextElementSibling?.matches(".csv")) continue;
      const button = Object.assign(document.createElement("button"), { type: "button", className: "csv" });
      button.textContent = "Export CSV";
      button.addEventListener("click", () => download(table));
      table.after(button);
    }
  }

  document.addEventListener("page:replaced", addButtons);
  addButtons();
})();
