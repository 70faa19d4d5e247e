// The images of a run. Names enter the page as text nodes only, never as markup.

const DECISIONS = { selected: "kept", discarded: "dropped", background: "background" };
const VERDICTS = ["matched", "false", "missed", "ignored"];
const VIEWS = {
  photo: (image) => image.photo,
  candidates: () => true,
  result: (image) => image.result,
  truth: (image) => image.truth,
  errors: (image) => image.truth && image.result,
};

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== undefined && value !== null) node.setAttribute(name, value);
  }
  node.append(...children.flat(2).filter(Boolean));
  return node;
}
const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byId = (id) => document.getElementById(id);
const fill = (id, ...children) => byId(id).replaceChildren(...children.flat(2).filter(Boolean));
const press = (id, isPressed) =>
  [...byId(id).children].forEach((button, k) => button.setAttribute("aria-pressed", isPressed(k)));
const inPoints = (fraction) => (100 * fraction).toFixed(1);
const boxArea = ({ box }) => box[2] * box[3];

function boxIou(a, b) {
  const [wide, high] = [0, 1].map((k) =>
    Math.max(Math.min(a.box[k] + a.box[k + 2], b.box[k] + b.box[k + 2]) - Math.max(a.box[k], b.box[k]), 0));
  return (wide * high) / (boxArea(a) + boxArea(b) - wide * high || 1);
}

function boxPath(image, { box }) {
  const [x, y, width, height] = box.map((value, k) => (value * image.grid[1 - (k % 2)]) / image.size[1 - (k % 2)]);
  return `M${x} ${y}h${width}v${height}h${-width}Z`;
}

function traced(image, thing) {
  thing.traced ??= thing.mask === undefined ? { path: boxPath(image, thing) } : outline(thing.mask, image.grid[0]);
  return thing.traced;
}

// The candidate most like a true object, to show why it was or was not found.
function nearestCandidate(image, segment) {
  const likeness = (each) =>
    boxIou(each, segment) > 0.4 &&
    boxIou(each, segment) + (each.label === segment.label) +
      (segment.verdict === "matched" && each.decision === "selected");
  return image.candidates.reduce((best, each) => (likeness(each) > (best ? likeness(best) : 0) ? each : best), null);
}

// What a view draws, from back to front.
function marksOf(image, view, hidden) {
  if (view === "candidates") {
    return image.candidates
      .filter((each) => !hidden.has(each.decision))
      .sort((a, b) => (a.decision === "selected") - (b.decision === "selected") || boxArea(b) - boxArea(a))
      .map((each) => ({
        thing: each,
        classes: each.decision,
        candidate: each.candidate,
        title: `${each.label} ${each.score}: ${DECISIONS[each.decision]}`,
        named: each.decision === "selected",
      }));
  }
  const mark = (segment, k) => ({
    thing: segment,
    classes: segment.thing ? "" : segment.label === "background" ? "plain" : "stuff",
    colour: `hsl(${segment.hue + 60 + ((k * 23) % 50)} 85% ${54 + ((k * 7) % 20)}%)`,
    candidate: "candidate" in segment ? segment.candidate
      : segment.thing ? nearestCandidate(image, segment)?.candidate : null,
    title: segment.label + (segment.verdict ? `: ${segment.verdict}` : "") + (segment.iou ? `, IoU ${segment.iou}` : ""),
    named: segment.label !== "background",
  });
  if (view !== "errors") return view === "photo" ? [] : image[view].map(mark);
  return [...image.result, ...image.truth.filter((each) => each.verdict !== "matched")]
    .filter((each) => !hidden.has(each.verdict) && (each.thing || each.verdict !== "matched"))
    .sort((a, b) => a.thing - b.thing || VERDICTS.indexOf(a.verdict) - VERDICTS.indexOf(b.verdict))
    .map((each, k) => ({ ...mark(each, k), colour: null, classes: each.verdict + (each.thing ? "" : " stuff") }));
}

function drawing(image, marks) {
  const [height, width] = image.grid;
  const shapes = marks.map(({ thing, classes, colour, candidate, title }) =>
    svg("path", {
      class: `shape ${classes}`,
      d: traced(image, thing).path,
      style: colour && `--tone:${colour}`,
      "data-candidate": candidate,
    }, svg("title", {}, title)));
  return svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": image.name },
    image.photo
      ? svg("image", { href: image.photo, width, height, preserveAspectRatio: "none" })
      : svg("rect", { class: "backdrop", width, height }),
    svg("g", { class: "shapes" }, shapes));
}

// Class names on the larger shapes, where they do not run into each other.
function labels(image, marks, size) {
  const placed = [], [height, width] = image.grid;
  const named = marks.filter((mark) => mark.named && traced(image, mark.thing).area > size * size);
  for (const { thing } of named.sort((a, b) => b.thing.traced.area - a.thing.traced.area)) {
    const text = thing.label.length > 20 ? `${thing.label.slice(0, 19)}…` : thing.label;
    const half = 0.3 * size * text.length, { centre } = thing.traced;
    const x = Math.min(Math.max(centre.x, half), width - half), y = Math.min(Math.max(centre.y, size), height - size);
    if (placed.every((other) => Math.abs(other.x - x) > other.half + half || Math.abs(other.y - y) > 1.2 * size)) {
      placed.push({ x, y, half, text });
    }
  }
  return svg("g", { class: "labels", "font-size": size }, placed.map(({ x, y, text }) => svg("text", { x, y }, text)));
}

class Viewer {
  constructor({ images, rankings, meanings }) {
    Object.assign(this, { images, rankings, meanings, wanted: "result", hidden: new Set() });
    fill("rankings", rankings.map(({ title }, k) => html("button", { click: () => this.showRanking(k) }, title)));
    fill("views", Object.keys(VIEWS).map((view) => html("button", { click: () => this.showView(view) }, view)));
    byId("stage").addEventListener("click", (event) => this.pickAt(event));
    this.showRanking(0);
  }

  showRanking(place) {
    const { title, images } = this.rankings[place];
    press("rankings", (k) => k === place);
    this.shelf = images.map((k) => this.images[k]);
    fill("thumbnails", this.shelf.map((image) => {
      const caption = title === "Most uncertain" ? `uncertainty ${image.uncertainty}`
        : image.pq === null ? image.name : `things PQ ${inPoints(image.pq)}`;
      const view = title === "Worst" && VIEWS.errors(image) ? "errors" : image.result ? "result" : "photo";
      return html("button", { title: image.name, click: () => this.showImage(image) },
        drawing(image, marksOf(image, view, new Set())), html("span", {}, caption));
    }));
    if (title === "Worst" && !this.view) this.wanted = "errors";
    this.showImage(this.shelf[0]);
  }

  showImage(image) {
    Object.assign(this, { image, chosen: null });
    press("thumbnails", (k) => this.shelf[k] === image);
    const facts = [
      `id ${image.id}`,
      `${image.size[1]}×${image.size[0]}`,
      `${image.selected} of ${image.count} candidates kept`,
      image.pq !== null && `things PQ ${inPoints(image.pq)}`,
      image.baseline_pq !== null && `baseline ${inPoints(image.baseline_pq)}`,
      image.uncertainty !== null && `uncertainty ${image.uncertainty}`,
    ];
    const lines = [facts.filter(Boolean).join(" · "), image.caveat && `Caveat: ${image.caveat}`, ...image.missing];
    fill("caption", html("b", {}, image.name), lines.map((line) => line && html("p", {}, line)));
    fill("candidates", image.candidates.map((each) =>
      html("button", {
        click: () => this.choose(each === this.chosen ? null : each),
        mousemove: () => this.highlight(each),
        mouseleave: () => this.highlight(this.chosen),
      },
      html("span", { class: `dot ${each.decision}` }, each.label),
      html("span", { class: "quiet" }, DECISIONS[each.decision]),
      html("span", {}, each.score.toFixed(3)))));
    byId("candidates").scrollTop = 0;
    this.showView(this.wanted);
  }

  showView(wanted) {
    const { image } = this, names = Object.keys(VIEWS);
    this.wanted = wanted;
    this.view = [wanted, "result", "candidates"].find((view) => VIEWS[view](image));
    press("views", (k) => names[k] === this.view);
    names.forEach((view, k) => (byId("views").children[k].disabled = !VIEWS[view](image)));
    const marks = marksOf(image, this.view, this.hidden);
    this.drawn = drawing(image, marks);
    this.overlay = svg("g", { class: "overlay" });
    this.highlighted = null;
    fill("stage", this.drawn);
    this.drawn.append(this.overlay, labels(image, marks, 12 / (this.drawn.getScreenCTM()?.a || 1)));
    this.showLegend();
    this.choose(this.chosen);
  }

  showLegend() {
    const kinds = this.view === "candidates" ? Object.keys(DECISIONS) : this.view === "errors" ? VERDICTS : [];
    const all = marksOf(this.image, this.view, new Set()).map(({ thing }) => thing.decision ?? thing.verdict);
    fill("legend", kinds.filter((kind) => all.includes(kind)).map((kind) => {
      const toggle = () => {
        if (!this.hidden.delete(kind)) this.hidden.add(kind);
        this.showView(this.wanted);
      };
      return html("button",
        { class: `dot ${kind}`, title: "Show or hide", "aria-pressed": !this.hidden.has(kind), click: toggle },
        `${all.filter((each) => each === kind).length} ${DECISIONS[kind] ?? kind}`);
    }));
  }

  pickAt({ clientX, clientY }) {
    const shapes = document.elementsFromPoint(clientX, clientY).filter((node) => node.matches(".shapes .shape"));
    const find = (shape) => this.image.candidates.find((each) => `${each.candidate}` === shape.dataset.candidate);
    const under = [...new Set(shapes.map(find).filter(Boolean))];
    this.choose(under[under.indexOf(this.chosen) + 1] ?? null);
    if (!under.length && shapes.some((shape) => shape.matches(".missed:not(.stuff)"))) {
      fill("detail", html("h3", {}, "Missed"), html("p", {}, "No listed candidate has a box like this object's."));
    }
  }

  highlight(candidate) {
    if (candidate === this.highlighted) return;
    this.highlighted = candidate;
    const { image } = this;
    this.drawn.classList.toggle("has-choice", Boolean(candidate));
    this.overlay.replaceChildren();
    if (!candidate) return;
    const around = candidate.whole ? outline(candidate.whole, image.grid[0]).path : boxPath(image, candidate);
    this.overlay.append(
      svg("path", { class: `shape ${candidate.decision}`, d: traced(image, candidate).path }),
      svg("path", { class: "shape outline", d: around }));
  }

  choose(candidate) {
    this.chosen = candidate;
    this.highlight(candidate);
    press("candidates", (k) => this.image.candidates[k] === candidate);
    const hint = this.image.count ? "Choose a candidate, here or in the picture." : "This image has no candidates.";
    fill("detail", candidate ? this.explanation(candidate) : html("p", { class: "quiet" }, hint));
    const list = byId("candidates"), row = list.querySelector('[aria-pressed="true"]');
    if (row) list.scrollTop = row.offsetTop - row.offsetHeight;
  }

  explanation(candidate) {
    const segment = this.image.result?.find((each) => each.candidate === candidate.candidate);
    const against = {
      matched: `It matches a true object, at IoU ${segment?.iou}.`,
      false: "It matches no true object of its class.",
      ignored: "It lies on a crowd or on void, so PQ passes over it.",
    }[segment?.verdict];
    const relabelled = candidate.was ? `, as ${candidate.was}` : "";
    const terms = this.image.terms.map((name, k) => [
      html("dt", {}, name),
      html("dd", { class: "value" }, candidate.terms[k]),
      html("dd", { class: "meaning" }, Object.hasOwn(this.meanings, name) && this.meanings[name]),
    ]);
    return [
      html("h3", {}, candidate.label, html("span", { class: `dot ${candidate.decision}` }, DECISIONS[candidate.decision])),
      html("p", { class: "quiet" }, `Candidate ${candidate.candidate}, scored ${candidate.score} by the detector${relabelled}`),
      html("p", { class: "reason" }, [candidate.reason, against].filter(Boolean).join(" ")),
      candidate.strip && html("figure", { class: "strip" },
        html("img", { src: candidate.strip, alt: "The candidate and its reconstructions" }),
        html("div", {}, ["seen", "as an object", "as background"].map((text) => html("span", {}, text)))),
      html("dl", {}, terms),
    ];
  }
}

if (byId("gallery")) new Viewer(JSON.parse(byId("gallery").textContent));
