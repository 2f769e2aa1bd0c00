// The operators and kernels of the chosen module.

class Work {
  constructor(source) {
    this.source = source;
    this.fields = Object.keys(source.fields);
    const table = element("table", { id: `${source.noun}s`, "aria-label": `${source.noun}s` });
    this.table = new Table(table, null, () => this.draw());
    this.frame = element("div", { class: "frame", tabindex: 0 }, table);
    this.note = element("p", { class: "muted" });
    byId("work-tables").append(element("div", {}, this.frame, this.note));
  }

  setColumns() {
    const clock = this.source.noun === "kernel" ? "device" : state.clock;
    const name = (row) => row.name;
    this.table.sortedBy = view.workSortedBy(clock);
    this.table.setColumns([
      { title: this.source.noun, text: "name", value: name, show: name },
      ...view.workColumns(this.fields, state.clock),
    ]);
  }

  rowsOf(wanted) {
    const { names, whole_names: wholeNames, name, node, fields } = this.source;
    const rows = new Map();
    name.forEach((id, cell) => {
      if (!wanted.has(nodes[node[cell]])) return;
      if (!rows.has(id)) rows.set(id, { name: names[id], wholeName: wholeNames[id] });
      const row = rows.get(id);
      for (const field of this.fields) row[field] = (row[field] ?? 0) + fields[field][cell];
    });
    return [...rows.values()];
  }

  draw() {
    const rows = this.table.sorted(this.rowsOf(state.wanted));
    this.table.fill(rows, (line, row) => (line.firstChild.title = row.wholeName ?? row.name));
    this.frame.hidden = !rows.length;
    this.note.textContent = rows.length ? this.source.note : `No ${this.source.noun} ran here.`;
  }
}

function showWork(tables) {
  // Operators are known by module, so the reasons for having none share one list.
  const chosen = state.chosen.phase ? state.chosen.parent : state.chosen;
  const always = chosen === root || chosen.children[0]?.phase;
  const withChildren = always || byId("children").checked;
  state.wanted = new Set([chosen]);
  for (const node of withChildren ? nodes : []) {
    if (state.wanted.has(node.parent)) state.wanted.add(node);
  }
  state.chosenTotal = (withChildren ? chosen.all : chosen.own).total;
  byId("children").parentElement.hidden = always || !chosen.children.length;
  byId("work-title").textContent = chosen === root ? root.name : `Inside ${chosen.path}`;
  for (const table of tables) table.draw();
}
