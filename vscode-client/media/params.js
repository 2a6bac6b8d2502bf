// Runs in the page of the parameters: shows each table that the extension sends, and reports clicks.

const editor = acquireVsCodeApi();
const table = document.getElementById("picture");
const problem = document.getElementById("problem");

window.addEventListener("message", ({ data }) => {
  problem.textContent = data.problem;
  problem.hidden = !data.problem;
  table.classList.toggle("stale", Boolean(data.problem));
  table.replaceChildren(...data.lines.map(draw));
});

function draw({ parts, node }) {
  const line = document.createElement("div");
  for (const [text, style] of parts) {
    line.append(
      Object.assign(document.createElement("span"), { textContent: text, className: style }),
    );
  }
  // Only a row of the table has gaps between columns, and must stay on one line.
  line.classList.toggle("prose", !/\S {2}/.test(line.textContent));
  if (typeof node === "number") {
    Object.assign(line, { tabIndex: 0, role: "link" });
    line.addEventListener("click", () => editor.postMessage({ node }));
    line.addEventListener("keydown", ({ key }) => key === "Enter" && line.click());
  }
  return line;
}

editor.postMessage({ ready: true });
