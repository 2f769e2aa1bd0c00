// The module tree, as a table that sorts, searches and folds.

class Tree {
  static firstRows = 15;

  constructor(choose) {
    this.choose = choose;
    this.flat = false;
    this.open = new Set([root]);
    this.table = new Table(byId("tree"), view.sortedBy, () => this.draw());
    this.table.body.onkeydown = (event) => this.press(event);
    byId("unfold").onclick = () => this.setOpen(nodes);
    byId("fold").onclick = () => this.setOpen([root]);
    choice(byId("layouts"), { tree: "Tree", flat: "List" }, "tree", (layout) => {
      this.flat = layout === "flat";
      this.table.sortBy(this.flat ? view.flatSortedBy : view.sortedBy);
    });
    this.openLargest();
  }

  get listing() {
    return this.flat || Boolean(state.query);
  }

  // Opens what matters most, for as long as the rows fit a screen.
  openLargest() {
    let rows = root.children.length;
    const waiting = [...root.children];
    while (waiting.length && rows < Tree.firstRows) {
      const node = waiting.sort((a, b) => view.interest(a) - view.interest(b)).pop();
      this.open.add(node);
      rows += node.children.length;
      for (const child of node.children) waiting.push(child);
    }
  }

  setOpen(open) {
    this.open = new Set(open);
    this.draw();
  }

  setColumns() {
    const label = (node) => (this.listing ? node.path : node.name);
    const twisty = () => element("span", { class: "twisty", "aria-hidden": true });
    const name = (node) => element("span", { title: node.path }, twisty(), label(node));
    this.table.setColumns([
      { title: "module", text: "name", value: label, show: name },
      { title: "type", text: "kind", value: (node) => node.type, show: (node) => node.type },
      ...view.columns(),
    ]);
  }

  visible() {
    if (this.listing) return this.table.sorted(nodes.slice(1).filter(matches));
    const below = (node) =>
      this.open.has(node) ? this.table.sorted(node.children).flatMap((c) => [c, ...below(c)]) : [];
    return below(root);
  }

  draw() {
    const focused = this.table.body.contains(document.activeElement);
    this.rows = this.visible();
    const limit = Math.max(Table.rowsAtOnce, this.rows.indexOf(state.chosen) + 20);
    this.table.fill(this.rows, (line, node) => this.finish(line, node), limit);
    const found = this.rows.length;
    byId("count").textContent = state.query
      ? `${found || "No"} match${found === 1 ? "" : "es"}`
      : "";
    byId("unfold").disabled = byId("fold").disabled = this.listing;
    const current = this.line(state.chosen) ?? this.table.body.firstChild;
    if (current) current.tabIndex = 0;
    if (focused) current?.focus({ preventScroll: true });
  }

  finish(line, node) {
    const level = this.listing ? 0 : lineage(node).length - 2;
    Object.assign(line, {
      tabIndex: -1,
      ariaLevel: level + 1,
      ariaSelected: node === state.chosen,
    });
    line.style.setProperty("--level", level);
    if (node.children.length && !this.listing) line.ariaExpanded = this.open.has(node);
    line.onclick = (event) => {
      if (event.target.matches(".twisty")) return this.toggle(node);
      this.open.add(node);
      return this.choose(node);
    };
  }

  line(node) {
    return this.table.body.children[this.rows.indexOf(node)];
  }

  toggle(node) {
    if (!this.open.delete(node)) this.open.add(node);
    this.draw();
  }

  // Scrolls only the table, so that the chart stays where the reader is looking.
  reveal(node) {
    for (const above of lineage(node.parent)) this.open.add(above);
    this.draw();
    const line = this.line(node);
    const frame = this.table.table.parentElement;
    if (!line) return;
    const lowest = line.offsetTop + line.offsetHeight - frame.clientHeight;
    const highest = line.offsetTop - this.table.head.offsetHeight;
    frame.scrollTop = Math.min(Math.max(frame.scrollTop, lowest), highest);
  }

  press(event) {
    if (event.target.tagName !== "TR") return;
    const index = event.target.sectionRowIndex;
    const node = this.rows[index];
    const expanded = event.target.ariaExpanded;
    const go = (target) => target && target !== root && this.choose(target);
    const actions = {
      ArrowDown: () => go(this.rows[index + 1]),
      ArrowUp: () => go(this.rows[index - 1]),
      Home: () => go(this.rows[0]),
      End: () => go(this.rows[Math.min(this.rows.length, Table.rowsAtOnce) - 1]),
      ArrowRight: () =>
        expanded === "false" ? this.toggle(node) : expanded && go(this.rows[index + 1]),
      ArrowLeft: () => (expanded === "true" ? this.toggle(node) : !this.listing && go(node.parent)),
      Enter: () => this.choose(node, { zoom: true }),
    };
    if (!(event.key in actions)) return;
    event.preventDefault();
    actions[event.key]();
  }
}
