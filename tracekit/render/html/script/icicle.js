// The icicle chart: the zoomed module on top, then its forward and backward time, then its children.

class Icicle {
  static narrowest = 2; // pixels
  static narrowestLabel = 24;
  static mostLevels = 14;

  constructor(zoom) {
    this.zoom = zoom;
    this.box = byId("icicle");
    this.box.onkeydown = (event) => this.press(event);
    this.box.onmouseleave = () => this.describe(state.zoomed);
    new ResizeObserver(() => this.box.clientWidth !== this.width && this.draw()).observe(this.box);
  }

  draw() {
    const top = state.zoomed;
    const focused = this.box.contains(document.activeElement);
    this.width = this.box.clientWidth;
    this.cells = [];
    const banded = view.bands.length > 1;
    const summit = { node: top, band: "total", left: 0, width: 1, level: 0, label: top.path };
    this.add(summit, banded ? "top" : "band");
    let left = 0;
    for (const band of view.bands.filter((each) => top.all[each])) {
      const width = top.all[band] / top.all.total;
      // The time with no module is a node of its own, which stands in for a band.
      if (!banded || band === "other") {
        this.addChildren({ ...summit, band, left, width }, summit);
      } else {
        const cell = { node: top, band, left, width, level: 1, label: band, above: summit };
        this.add(cell, "band");
        this.addChildren(cell, cell);
      }
      left += width;
    }
    // The chart never shrinks, or what is below it would move under the pointer.
    this.rows = Math.max(this.rows ?? 0, ...this.cells.map((cell) => cell.level + 1));
    this.box.style.setProperty("--rows", this.rows);
    this.box.replaceChildren(...this.cells.map((cell) => cell.button));
    summit.button.tabIndex = 0;
    if (focused) summit.button.focus();
    this.drawTrail();
    this.describe(top);
  }

  addChildren({ node, band, left, width, level }, above) {
    for (const child of level < Icicle.mostLevels ? node.children : []) {
      const part = (width * child.all[band]) / node.all[band];
      if (part * this.width >= Icicle.narrowest) {
        const cell = { node: child, band, left, width: part, level: level + 1, above };
        this.add(cell, "");
        this.addChildren(cell, cell);
      }
      left += part;
    }
  }

  add(cell, role) {
    const { node, band, left, width, level } = cell;
    const { classes, note, mark, heat } = view.paint(node, band);
    const label = [mark, cell.label ?? node.name].filter(Boolean).join(" ");
    const unmatched = !role && !matches(node) ? "unmatched" : "";
    cell.button = element("button", {
      type: "button",
      tabindex: -1,
      class: `fill ${classes} ${role} ${unmatched}`,
      style: `left:${100 * left}%;width:${100 * width}%;--level:${level};--heat:${heat ?? 0}%`,
      "aria-label": [node.path, band === "total" ? "" : band, mark, note]
        .filter(Boolean)
        .join(", "),
      onclick: () => this.zoom(level === 0 ? (node.parent ?? node) : node),
      onmouseenter: () => this.describe(node),
      onfocus: () => this.describe(node),
    });
    const pixels = width * this.width;
    if (pixels >= Icicle.narrowestLabel + 3 * Math.min(label.length - 3, 4))
      cell.button.append(label);
    else if (mark && pixels >= Icicle.narrowestLabel / 2) cell.button.append(mark);
    if (pixels >= 7 * (label.length + note.length) + 16)
      cell.button.append(element("span", {}, note));
    this.cells.push(cell);
  }

  drawTrail() {
    const crumb = (node) =>
      node === state.zoomed
        ? element("b", { "aria-current": "location" }, node.name)
        : element(
            "button",
            { type: "button", class: "link", onclick: () => this.zoom(node) },
            node.name,
          );
    byId("trail").replaceChildren(...lineage(state.zoomed).map(crumb));
    byId("trail").hidden = state.zoomed === root;
  }

  describe(node) {
    for (const cell of this.cells) {
      cell.button.classList.toggle("lit", cell.node === node && node !== state.zoomed);
    }
    const facts = [node.type, ...view.describe(node)].filter(Boolean);
    byId("readout").replaceChildren(element("b", {}, node.path), ` · ${facts.join(" · ")}`);
  }

  press(event) {
    const cell = this.cells.find((each) => each.button === event.target);
    const row = this.cells.filter((each) => each.level === cell.level);
    const below = this.cells.filter((each) => each.above === cell);
    const moves = {
      ArrowLeft: row[row.indexOf(cell) - 1],
      ArrowRight: row[row.indexOf(cell) + 1],
      ArrowUp: cell.above,
      ArrowDown: below.sort((a, b) => b.width - a.width)[0],
    };
    if (event.key === "Escape") this.zoom(state.zoomed.parent ?? root);
    else if (event.key in moves) moves[event.key]?.button.focus();
    else return;
    event.preventDefault();
  }
}
