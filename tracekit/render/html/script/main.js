// Ties the parts together: one chosen module, one zoomed module and one clock.

const CLOCKS = { device: "Device", cpu: "CPU" };
const clocks = Object.keys(data.times);
setClock(clocks[0]);

const work = data.work.map((source) => new Work(source));
const icicle = byId("icicle") && new Icicle((node) => choose(node, { zoom: true }));
const tree = icicle && new Tree(choose);

function choose(node, { zoom = false } = {}) {
  state.chosen = node;
  if (zoom) {
    state.zoomed = node;
    icicle.draw();
  }
  tree?.reveal(node);
  showWork(work);
}

function showClock(clock) {
  setClock(clock);
  byId("caption").textContent = `${CLOCKS[clock]} time, in ${state.scale.unit} ${data.caption}`;
  for (const table of [tree, ...work]) table?.setColumns();
  icicle?.draw();
  choose(state.chosen);
}

function search(query) {
  state.query = query.trim().toLowerCase();
  icicle.draw();
  tree.draw();
}

const nodeAt = (path) => nodes.find((node) => node !== root && node.path === path);

if (clocks.length > 1) choice(byId("clocks"), CLOCKS, clocks[0], showClock);
byId("children").onchange = () => showWork(work);
if (tree) {
  byId("search").oninput = (event) => search(event.target.value);
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === byId("search")) return;
    event.preventDefault();
    byId("search").focus();
  });
  for (const link of document.querySelectorAll("[data-module]")) {
    link.onclick = () => {
      search((byId("search").value = ""));
      choose(nodeAt(link.dataset.module), { zoom: true });
      byId("modules").scrollIntoView();
      tree.line(state.chosen).focus({ preventScroll: true });
    };
  }
}
state.chosen = nodeAt(data.chosen) ?? root;
showClock(clocks[0]);
for (const box of document.querySelectorAll("[data-chart]"))
  drawChart(box, data.charts[box.dataset.chart]);
