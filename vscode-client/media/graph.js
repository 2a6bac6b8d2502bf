// Runs in the graph's page: shows each picture that the extension sends, zooms and pans it, and
// reports clicks.

const editor = acquireVsCodeApi();
const picture = document.getElementById("picture");
const problem = document.getElementById("problem");
const SVG = "http://www.w3.org/2000/svg";
// A wide picture shrinks to fit the panel, until its text would be too small to read.
const SMALLEST_FIT = 0.85;
const [LEAST_ZOOM, MOST_ZOOM, ZOOM_STEP] = [0.15, 3, 1.25];
const SCROLLBAR = 16;
const DRAG_PIXELS = 4;
let shown = {};
/** Undefined while the picture follows the panel's width. */
let zoom;
let drag;
let isUntouched;

const tools = document.createElement("nav");
problem.after(tools);
tool("−", "Zoom out", () => zoomTo(scale() / ZOOM_STEP));
tool("+", "Zoom in", () => zoomTo(scale() * ZOOM_STEP));
tool("Fit", "Fit the panel's width", () => zoomTo(undefined));
tool("All", "Show the whole graph", () => zoomTo(Math.min(fit(), wholeHeight())));
const back = tool("Fold again", "Close what was opened last", () => send({ close: true }));

window.addEventListener("message", ({ data }) => {
  problem.textContent = data.problem;
  problem.hidden = !data.problem;
  picture.classList.toggle("stale", Boolean(data.problem));
  back.hidden = !data.isOpened;
  if (data.svg !== shown.svg) {
    draw(data.svg, data.folds);
  }
  // An edit keeps the place. Another tensor starts at what went wrong, or else at itself.
  // It stays there until the user takes over, since the first layout may not fit the panel.
  isUntouched ||= data.question !== shown.question;
  if (isUntouched) {
    const start = picture.querySelector(".cut, .lost") ?? picture.querySelector(".subject");
    const { x, y, width, height } = (start ?? picture).getBoundingClientRect();
    picture.scrollBy(x + (width - innerWidth) / 2, y + (height - innerHeight) / 2);
  }
  shown = data;
});

function send(message) {
  editor.postMessage({ ...message, width: picture.offsetWidth - SCROLLBAR });
}

function tool(text, title, act) {
  const button = Object.assign(document.createElement("button"), { textContent: text, title });
  button.setAttribute("aria-label", title);
  button.addEventListener("click", act);
  tools.append(button);
  return button;
}

function draw(text, folds) {
  const svg = new DOMParser().parseFromString(text, "image/svg+xml").documentElement;
  svg.querySelector("title").remove(); // It would be a tooltip over the whole picture.
  for (const node of svg.querySelectorAll(".node")) {
    node.setAttribute("tabindex", "0");
    node.setAttribute("role", "link");
    if (folds[node.dataset.node]) {
      node.append(opener(node.querySelector(".box")));
    }
  }
  // The picture grows upwards from the loss, so what is below an opened fold keeps its place.
  const below = picture.scrollHeight - picture.scrollTop;
  picture.replaceChildren(svg);
  resize();
  picture.scrollTop = picture.scrollHeight - below;
}

/** A round button on a box's corner. */
function opener(box) {
  const [x, y, width] = ["x", "y", "width"].map((name) => Number(box.getAttribute(name)));
  const button = shape("g", { class: "opener", role: "button", tabindex: 0 });
  const title = Object.assign(shape("title"), { textContent: "Show what is folded in here" });
  button.setAttribute("transform", `translate(${x + width} ${y})`);
  button.append(title, shape("circle", { r: 9 }), shape("path", { d: "M-5 0h10M0 -5v10" }));
  return button;
}

function shape(name, attributes = {}) {
  const element = document.createElementNS(SVG, name);
  for (const [key, value] of Object.entries(attributes)) {
    element.setAttribute(key, value);
  }
  return element;
}

function natural(side) {
  return Number(picture.firstChild?.getAttribute(side) ?? 1);
}

function fit() {
  return Math.min(1, (picture.offsetWidth - SCROLLBAR) / natural("width"));
}

function wholeHeight() {
  return picture.clientHeight / natural("height");
}

function scale() {
  return zoom ?? Math.max(SMALLEST_FIT, fit());
}

function resize() {
  picture.firstChild?.style.setProperty("width", `${natural("width") * scale()}px`);
}

/** The point of the picture under `x` and `y` stays there. */
function zoomTo(wanted, x = innerWidth / 2, y = innerHeight / 2) {
  const before = picture.firstChild?.getBoundingClientRect();
  zoom = wanted && Math.min(MOST_ZOOM, Math.max(LEAST_ZOOM, wanted));
  resize();
  if (before) {
    const after = picture.firstChild.getBoundingClientRect();
    const growth = after.width / before.width;
    picture.scrollBy(
      after.left + (x - before.left) * growth - x,
      after.top + (y - before.top) * growth - y,
    );
  }
}

function choose({ target }) {
  const node = target.closest(".node");
  if (node) {
    send({ [target.closest(".opener") ? "open" : "node"]: Number(node.dataset.node) });
  }
}

picture.addEventListener("click", (event) => drag?.hasMoved || choose(event));
picture.addEventListener("keydown", (event) => event.key === "Enter" && choose(event));
picture.addEventListener("pointerdown", ({ clientX, clientY, target }) => {
  // On the scrollbars, the target is the frame itself.
  const isHeld = target !== picture;
  drag = { isHeld, x: clientX, y: clientY, left: picture.scrollLeft, top: picture.scrollTop };
});
picture.addEventListener("pointermove", ({ clientX, clientY, buttons }) => {
  if (drag?.isHeld && buttons === 1) {
    const [right, down] = [clientX - drag.x, clientY - drag.y];
    drag.hasMoved ||= Math.hypot(right, down) > DRAG_PIXELS;
    picture.scrollTo(drag.left - right, drag.top - down);
  }
});
picture.addEventListener(
  "wheel",
  (event) => {
    // A pinch on a touchpad comes in this way too.
    if (event.ctrlKey || event.metaKey) {
      event.preventDefault();
      zoomTo(scale() * Math.exp(-event.deltaY / 400), event.clientX, event.clientY);
    }
  },
  { passive: false },
);
for (const kind of ["pointerdown", "wheel", "keydown"]) {
  window.addEventListener(kind, () => {
    isUntouched = false;
  });
}
window.addEventListener("resize", () => {
  resize();
  send({});
});
send({ ready: true });
